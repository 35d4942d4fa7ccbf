"""Consent recordings, kept in a `consents` folder beside the voices of the same owner.

Each is two files: `ID.audio`, as it was uploaded, and then `ID.json`. It exists once the second
does. Listing and renaming touch only that small one. No voice listing looks into a folder.
"""

import logging
import posixpath
import re
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from typing import Literal

from pydantic import BaseModel, ValidationError

from omni_ray.errors import OmniError, StoreFailed
from omni_ray.voices.files import Files

logger = logging.getLogger(__name__)
CONSENT_ID = re.compile(r"cons_[0-9a-f]{32}")
FIELDS, RECORDING = ".json", ".audio"
Owners = Sequence[str | None]  # keys' names. None stands for the shared consents.


class StoredConsent(BaseModel):
    """A consent's metadata, as in its `.json` file."""

    version: Literal[1] = 1
    id: str
    name: str
    language: str
    created_at: int

    @classmethod
    def new(cls, name: str, language: str) -> "StoredConsent":
        """Its id begins with the time, so that a listing of names is in order of age."""
        now = time.time_ns()
        unique = f"cons_{now:016x}{secrets.token_hex(8)}"
        return cls(id=unique, name=name, language=language, created_at=now // 10**9)


OwnedConsent = tuple[StoredConsent, str | None]


class UnknownConsent(OmniError):
    status = 404
    code = "consent_not_found"


class UnreadableConsent(StoreFailed):
    """A consent's file is damaged, or from a later release."""

    status = 500


class ConsentStore:
    """The consents of a `VoiceStore`, whose files, folders and errors it shares. It blocks."""

    def __init__(
        self,
        files: Files,
        voice_folder: Callable[[str | None], str],
        access: Callable[[], AbstractContextManager[None]],
        readers: Executor,
    ) -> None:
        self._files, self._voice_folder = files, voice_folder
        self._access, self._readers = access, readers

    def add(self, consent: StoredConsent, recording: bytes, owner: str | None) -> None:
        with self._access():
            self._files.create(self._path(consent.id, owner, RECORDING), recording)
            self._files.create(self._path(consent.id, owner), consent.model_dump_json().encode())

    def get(self, consent_id: str, owners: Owners) -> OwnedConsent:
        with self._access():
            for owner in _candidates(consent_id, owners):
                if consent := self._read(consent_id, owner):
                    return consent, owner
        raise _unknown(consent_id)

    def rename(self, consent_id: str, name: str, owners: Owners) -> OwnedConsent:
        consent, owner = self.get(consent_id, owners)
        consent.name = name
        with self._access():
            self._files.replace(self._path(consent_id, owner), consent.model_dump_json().encode())
        return consent, owner

    def remove(self, consent_id: str, owners: Owners) -> None:
        with self._access():
            for owner in _candidates(consent_id, owners):
                if self._files.exists(path := self._path(consent_id, owner)):
                    # The recording first: if this fails midway, a retry still finds the consent.
                    self._files.delete(self._path(consent_id, owner, RECORDING))
                    return self._files.delete(path)
        raise _unknown(consent_id)

    def count(self, owner: str | None) -> int:
        with self._access():
            return len(self._ids(owner))

    def newest(self, owners: Owners, count: int, after: str = "") -> list[OwnedConsent]:
        """So many consents, newest first, from beyond the id `after`. It need not still exist."""
        with self._access():
            owned = {found: owner for owner in owners for found in self._ids(owner)}
            left = sorted((found for found in owned if not after or found < after), reverse=True)
            page: list[OwnedConsent] = []
            while left and (wanted := count - len(page)):
                ids, left = left[:wanted], left[wanted:]
                read = self._readers.map(self._read_listed, ids, map(owned.get, ids))
                page += [(consent, owned[consent.id]) for consent in read if consent]
            return page

    def _ids(self, owner: str | None) -> list[str]:
        names = (posixpath.basename(file.path) for file in self._files.listing(self._folder(owner)))
        stems = (name.removesuffix(FIELDS) for name in names if name.endswith(FIELDS))
        return list(filter(CONSENT_ID.fullmatch, stems))

    def _read(self, consent_id: str, owner: str | None) -> StoredConsent | None:
        try:
            data = self._files.read(self._path(consent_id, owner))
            return StoredConsent.model_validate_json(data).model_copy(update={"id": consent_id})
        except FileNotFoundError:
            return None
        except ValidationError:
            problem = f"the consent {consent_id} is damaged, or from a later release"
            raise UnreadableConsent(problem) from None

    def _read_listed(self, consent_id: str, owner: str | None) -> StoredConsent | None:
        try:
            return self._read(consent_id, owner)
        except UnreadableConsent as error:
            logger.warning("in the voice store, %s", error.message)
            return None

    def _folder(self, owner: str | None) -> str:
        return f"{self._voice_folder(owner)}/consents"

    def _path(self, consent_id: str, owner: str | None, suffix: str = FIELDS) -> str:
        return f"{self._folder(owner)}/{consent_id}{suffix}"


def _candidates(consent_id: str, owners: Owners) -> Owners:
    """Who may have this consent. An id of another form never becomes a path."""
    return owners if CONSENT_ID.fullmatch(consent_id) else ()


def _unknown(consent_id: str) -> UnknownConsent:
    return UnknownConsent(f"there is no consent '{consent_id[:100]}'", "consent_id")
