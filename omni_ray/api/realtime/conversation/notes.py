"""Notes: text that an application gives the model during a call, and that the user did not say."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from omni_ray.api.realtime.conversation.items import Item, ItemPart

NoteKind = Literal["instructions", "context", "relay"]
# A note goes in the user's turn, since many templates refuse a system message after the first.
WORDING: dict[NoteKind, str] = {
    "instructions": "(From now on: {})",
    "context": "(Background, which the user did not say and cannot hear: {})",
    "relay": "(The user did not say this. Pass it on to them now, in your own words: {})",
}
IDLE = "(The user has been silent. Ask them whether they are still there.)"
HOLD_ON = "(The result will take a moment. Do not guess it. Just ask the user to hold on.)"


@dataclass(frozen=True)
class Note:
    """`context` is kept silently, and `relay` is answered as soon as nobody speaks."""

    kind: NoteKind
    text: str
    call_id: str | None = None  # of the function call whose result it adds to


def note_item(note: Note, conversation: Sequence[Item]) -> Item:
    """The note as its call's result so far, or as a message if there is no such call."""
    related = [item for item in conversation if item.call_id == note.call_id]
    if not any(item.role == "function_call" for item in related):
        return Item("user", [ItemPart(WORDING[note.kind].format(note.text))])
    # A prompt has only a call's latest result.
    earlier = [item.current_text for item in related[-1:] if item.role == "function_call_output"]
    text = "\n".join([*earlier, note.text])
    return Item("function_call_output", [ItemPart(text)], call_id=related[0].call_id)


def earlier_conversation(messages: Iterable[tuple[str, str]]) -> str:
    """Roles and texts as part of the instructions, for a duplex model, which takes no history."""
    lines = [f"{role}: {text}" for role, text in messages]
    return "\n".join(["The conversation so far:", *lines]) if lines else ""
