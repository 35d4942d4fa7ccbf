"""A session's conversation. It drops the oldest items, and old audio, to bound its memory."""

from omni_ray.api.realtime.conversation.items import KEPT_SECONDS, Item
from omni_ray.api.realtime.wire import Outbox, RealtimeError, new_id

MOST_ITEMS = 1000
# Whatever is dropped changes the prompt, and all that follows it is prefilled again. So much goes
# at once: items down to this share of their limits, and audio down to `LEAST_SECONDS`.
TRIMMED_SHARE = 0.75
LEAST_SECONDS = KEPT_SECONDS / 2
TURN_SECONDS = 15  # of room for the user's next turn


class History:
    def __init__(self, outbox: Outbox, max_characters: int) -> None:
        self.id = new_id("conv")
        self.items: list[Item] = []
        self._outbox = outbox
        self._max_characters = max_characters

    @property
    def in_context(self) -> list[Item]:
        return [item for item in self.items if not item.evicted]

    def find(self, item_id: str, code: str, param: str = "item_id") -> Item:
        for item in self.items:
            if item.id == item_id:
                return item
        raise RealtimeError(code, f"the conversation has no item '{item_id}'", param)

    def add(self, item: Item, index: int | None = None) -> None:
        self.items.insert(len(self.items) if index is None else index, item)
        self._drop_items(item)
        # Best as a reply begins. At a commit, it would outdate the turn's speculative reply.
        self._release_audio(KEPT_SECONDS - (TURN_SECONDS if item.role == "assistant" else 0))

    def previous_id(self, item: Item) -> str | None:
        index = self.items.index(item)
        return self.items[index - 1].id if index else None

    def announce(self, item: Item, *steps: str) -> None:
        for step in steps if item in self.items else ():
            fields = {"previous_item_id": self.previous_id(item), "item": item.to_json()}
            self._outbox.send(f"conversation.item.{step}", **fields)

    def close(self) -> None:
        """Let go of the clips' embeddings now. A failed session can live on in a traceback."""
        for item in self.items:
            for part in item.audio_parts:
                part.encoded.clear()

    def _drop_items(self, newest: Item) -> None:
        """Drop the oldest items first, and system messages last, to stay within the limits."""
        size, share = sum(item.characters for item in self.items), 1.0
        for item in sorted(self.items, key=lambda item: item.role == "system"):
            if item.role == "system":
                share = 1.0
            if size <= share * self._max_characters and len(self.items) <= share * MOST_ITEMS:
                break
            if item is not newest:
                self.items.remove(item)
                size -= item.characters
                if not item.evicted:  # the prompt's start has changed anyway
                    share = TRIMMED_SHARE

    def _release_audio(self, most_seconds: float) -> None:
        """If there is more audio than this, keep only the clips that cover `LEAST_SECONDS`."""
        parts = [part for item in self.items for part in item.audio_parts if part.clip]
        if sum(part.seconds for part in parts) <= most_seconds:
            return
        later = 0.0  # seconds
        for part in reversed(parts):
            is_old = later >= LEAST_SECONDS or (later and later + part.seconds > KEPT_SECONDS)
            later += part.seconds
            if is_old and not part.transcription:
                part.clip, part.encoded = b"", {}
