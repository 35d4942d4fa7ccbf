"""A session's conversation. It drops the oldest items, and old audio, to bound its memory."""

from omni_ray.api.realtime.conversation.items import KEPT_SECONDS, Item
from omni_ray.api.realtime.wire import Outbox, RealtimeError, new_id

MOST_ITEMS = 1000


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
        self._trim(item)

    def previous_id(self, item: Item) -> str | None:
        index = self.items.index(item)
        return self.items[index - 1].id if index else None

    def announce(self, item: Item, *steps: str) -> None:
        for step in steps if item in self.items else ():
            fields = {"previous_item_id": self.previous_id(item), "item": item.to_json()}
            self._outbox.send(f"conversation.item.{step}", **fields)

    def _trim(self, newest: Item) -> None:
        """Drop the oldest items first, and system messages last. Then release old audio."""
        size = sum(item.characters for item in self.items)
        for item in sorted(self.items, key=lambda item: item.role == "system"):
            if size <= self._max_characters and len(self.items) <= MOST_ITEMS:
                break
            if item is not newest:
                self.items.remove(item)
                size -= item.characters
        seconds = 0.0
        for part in reversed([part for item in self.items for part in item.audio_parts]):
            is_latest = not seconds
            seconds += part.seconds
            if seconds > KEPT_SECONDS and not is_latest and not part.transcription:
                part.clip = b""
