"""Items as the conversation that a thinker takes, and which of them to forget."""

import json
from collections.abc import Sequence
from typing import Any

from omni_ray.api.inputs.conversation import plain_call
from omni_ray.api.realtime.conversation.items import Item, Utterance
from omni_ray.api.realtime.jobs import Answer
from omni_ray.api.realtime.settings import Settings
from omni_ray.api.schemas.chat import FunctionCall, ToolCall
from omni_ray.api.schemas.session import Retention

# Forgetting much at once keeps the prompt's start, and so its cached keys, for many turns.
KEPT_SHARE, MOST_KEPT = 0.5, 0.8
LETTERS_A_SECOND, LETTERS_A_MESSAGE = 50, 20  # that cost as many tokens
SHORT = 100  # letters; if no more than this overflows, the context is at fault


def answer_to(
    items: Sequence[Item], settings: Settings, multimodal: bool, fit: bool
) -> Answer | None:
    """None while a transcript that it needs is missing.

    With `fit`, the thinker refuses a prompt that leaves little room for the reply.
    """
    messages: list[dict[str, Any]] = []
    clips: list[bytes] = []
    calls: set[str] = set()

    def message(role: str) -> dict[str, Any]:
        # Interruptions leave two turns of one role together, which many templates refuse.
        if not messages or messages[-1]["role"] != role or role == "tool":
            messages.append({"role": role, "content": []})
        return messages[-1]

    if settings.fields.instructions:
        message("system")["content"].append(settings.fields.instructions)
    for item in items:
        if item.role == "function_call":
            calls.add(item.call_id)
            function = FunctionCall(name=item.name, arguments=item.words)
            call = plain_call(ToolCall(id=item.call_id, function=function))
            message("assistant").setdefault("tool_calls", []).append(call)
        elif item.role == "function_call_output":
            if item.call_id in calls:
                message("tool").update(content=[item.words], tool_call_id=item.call_id)
        else:
            for part in item.parts:
                if isinstance(part, Utterance) and multimodal and part.clip:
                    clips.append(part.clip)
                    message(item.role)["content"].append(None)
                elif isinstance(part, Utterance) and part.pending:
                    return None
                elif part.words:
                    message(item.role)["content"].append(part.words)
    if all(entry["role"] != "user" for entry in messages):
        message("user")  # a greeting; templates want someone to answer
    conversation = [entry | {"content": _content(entry["content"])} for entry in messages]
    options = {
        "conversation": json.dumps({"messages": conversation, **settings.tools}),
        "max_tokens": settings.fields.max_output_tokens,
        "leave_room": fit and len(_forgettable(items, settings)) > 1,
    }
    return Answer(options, tuple(clips), settings.voice)


def oldest(items: Sequence[Item], settings: Settings) -> list[Item]:
    """Whole turns, if possible. System messages and the last item stay."""
    truncation, turns = settings.fields.truncation, _forgettable(items, settings)
    share = truncation.retention_ratio if isinstance(truncation, Retention) else KEPT_SHARE
    starts = [place for place, item in enumerate(turns) if place and item.role == "user"]
    sizes = [*map(_size, turns)]
    room = min(share, MOST_KEPT) * sum(sizes)
    places = starts or range(1, len(turns))
    return turns[: next((p for p in places if sum(sizes[p:]) <= room), max(places, default=0))]


def too_long(items: Sequence[Item], settings: Settings) -> list[Item]:
    """The item at fault, if any, in a prompt that does not fit with nothing left to forget."""
    fixed = settings.size + sum(_size(item) for item in items if item.role == "system")
    return [item for item in _forgettable(items, settings) if _size(item) > fixed + SHORT]


def _forgettable(items: Sequence[Item], settings: Settings) -> list[Item]:
    if settings.fields.truncation == "disabled":
        return []
    return [item for item in items if item.role != "system"]


def _size(item: Item) -> float:
    seconds = sum(part.seconds for part in item.utterances if not part.words)
    return LETTERS_A_MESSAGE + len(item.words) + LETTERS_A_SECOND * seconds


def _content(pieces: list[str | None]) -> Any:
    if None not in pieces:
        return "\n".join(map(str, pieces))
    return [{"type": "audio"} if p is None else {"type": "text", "text": p} for p in pieces]
