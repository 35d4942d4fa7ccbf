"""A session's conversation, in bounded memory."""

from omni_ray.api.realtime.conversation.items import KEPT_SECONDS, Item
from omni_ray.api.realtime.wire import Outbox, Refusal, new_id

MOST_ITEMS = 1000


class History:
    def __init__(self, outbox: Outbox, characters: int) -> None:
        self.id = new_id("conv")
        self.items: list[Item] = []
        self._outbox = outbox
        self._characters = characters

    def find(self, item_id: str, code: str, param: str = "item_id") -> Item:
        for item in self.items:
            if item.id == item_id:
                return item
        raise Refusal(code, f"the conversation has no item '{item_id}'", param)

    def add(self, item: Item, place: int | None = None) -> None:
        self.items.insert(len(self.items) if place is None else place, item)
        self._trim(item)

    def previous_id(self, item: Item) -> str | None:
        place = self.items.index(item)
        return self.items[place - 1].id if place else None

    def announce(self, item: Item, *steps: str) -> None:
        for step in steps if item in self.items else ():
            self._outbox.send(
                f"conversation.item.{step}",
                previous_item_id=self.previous_id(item),
                item=item.shown(),
            )

    def _trim(self, newest: Item) -> None:
        """The oldest items go first, and system messages last."""
        size = sum(item.characters for item in self.items)
        for item in sorted(self.items, key=lambda item: item.role == "system"):
            if size <= self._characters and len(self.items) <= MOST_ITEMS:
                break
            if item is not newest:
                self.items.remove(item)
                size -= item.characters
        seconds = 0.0
        for part in reversed([part for item in self.items for part in item.utterances]):
            is_latest, seconds = not seconds, seconds + part.seconds
            if seconds > KEPT_SECONDS and not is_latest and not part.audio_input:
                part.clip = b""
