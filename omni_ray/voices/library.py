"""The stored voices and consents that each API key sees, for the event loop, under a deadline."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from omni_ray.errors import StoreFailed, UnknownVoice
from omni_ray.voices.consents import OwnedConsent, StoredConsent
from omni_ray.voices.store import StoredVoice, VoiceStore, is_name, too_slow

T = TypeVar("T")

THREADS = 16
MAX_QUEUED = 256


def visible_owners(key_name: str | None) -> list[str | None]:
    """Whose voices a key sees, in order of precedence. None stands for the shared ones."""
    return [None] if key_name is None else [key_name, None]


class VoiceLibrary:
    """Calls a `VoiceStore` on threads of its own, so that a hung store holds up nothing else.

    Each method raises `StoreFailed` after the store's `timeout`, or at once if the queue is full.
    """

    def __init__(self, store: VoiceStore) -> None:
        self._store = store
        self._pool = ThreadPoolExecutor(THREADS, thread_name_prefix="voice-store")
        self._queue_slots = threading.Semaphore(MAX_QUEUED)

    async def find(
        self, names: list[str], key_name: str | None
    ) -> tuple[StoredVoice, bytes] | None:
        """The voice of the first of these names that has one, and its clip."""
        if not (names := [name for name in dict.fromkeys(names) if is_name(name)]):
            return None
        owners = visible_owners(key_name)
        found = (self._store.get(name, owner) for name in names for owner in owners)
        return await self._run(lambda: next(filter(None, found), None))

    async def voices(self, key_name: str | None) -> dict[str | None, list[StoredVoice]]:
        """The voices that a key sees, by their owner."""
        owners = visible_owners(key_name)
        return await self._run(lambda: {owner: self._store.voices(owner) for owner in owners})

    async def count(self, owner: str | None) -> int:
        return await self._run(lambda: self._store.count(owner))

    async def add(self, voice: StoredVoice, clip: bytes, owner: str | None) -> None:
        await self._run(lambda: self._store.add(voice, clip, owner))

    async def remove(self, name: str, owners: list[str | None]) -> None:
        """Delete the voice of the first of these owners that has one of this name."""

        def remove_first() -> None:
            for owner in owners:
                try:
                    return self._store.remove(name, owner)
                except UnknownVoice:
                    if owner == owners[-1]:
                        raise
            return None

        await self._run(remove_first)

    async def consent(self, consent_id: str, key_name: str | None) -> OwnedConsent:
        owners = visible_owners(key_name)
        return await self._run(lambda: self._store.consents.get(consent_id, owners))

    async def consents(self, key_name: str | None, count: int, after: str) -> list[OwnedConsent]:
        owners = visible_owners(key_name)
        return await self._run(lambda: self._store.consents.newest(owners, count, after))

    async def count_consents(self, owner: str | None) -> int:
        return await self._run(lambda: self._store.consents.count(owner))

    async def add_consent(self, consent: StoredConsent, audio: bytes, owner: str | None) -> None:
        await self._run(lambda: self._store.consents.add(consent, audio, owner))

    async def rename_consent(
        self, consent_id: str, name: str, key_name: str | None
    ) -> OwnedConsent:
        owners = visible_owners(key_name)
        return await self._run(lambda: self._store.consents.rename(consent_id, name, owners))

    async def remove_consent(self, consent_id: str, key_name: str | None) -> None:
        await self._run(lambda: self._store.consents.remove(consent_id, visible_owners(key_name)))

    async def _run(self, call: Callable[[], T]) -> T:
        if not self._queue_slots.acquire(blocking=False):
            raise StoreFailed(f"the voice store is too slow: {MAX_QUEUED} calls are waiting for it")
        result = self._pool.submit(call)
        # A cancelled call stays in the pool's queue until a thread is free, and so keeps its slot.
        self._pool.submit(self._queue_slots.release)
        try:
            return await asyncio.wait_for(asyncio.wrap_future(result), self._store.timeout)
        except TimeoutError:
            raise too_slow(self._store.timeout) from None
