"""Builds a chat request from items, and picks the items to evict when the context is full."""

from collections.abc import Sequence
from typing import cast

from omni_ray.api.inputs.conversation import plain_call
from omni_ray.api.realtime.conversation.items import InputAudioPart, Item
from omni_ray.api.realtime.jobs import ReplyRequest
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.schemas.chat import FunctionCall, ToolCall
from omni_ray.api.schemas.session import Retention
from omni_ray.messages import ChatMessage, ChatOptions, ContentPart, Conversation

# Evicting much at once keeps the prompt's start, and so its prefix cache, for many turns.
KEPT_SHARE = 0.5
LETTERS_A_SECOND, LETTERS_A_MESSAGE = 50, 20  # that cost as many tokens
SHORT = 100  # letters; if no more than this overflows, the context is at fault
NO_RESULT_YET = "The result has not come yet."


def build_reply_request(
    items: Sequence[Item], settings: SessionSettings, multimodal: bool, can_evict: bool
) -> ReplyRequest | None:
    """The request that answers these items, or None while a transcript that it needs is missing.

    With `can_evict`, the thinker refuses a prompt that leaves little room for the reply.
    """
    messages: list[ChatMessage] = []
    contents: list[list[ContentPart]] = []  # of each message
    heard: list[InputAudioPart] = []
    calls = {item.call_id: item for item in items if item.role == "function_call"}
    results = {item.call_id: item for item in items if item.role == "function_call_output"}

    def add(role: str, *parts: ContentPart) -> ChatMessage:
        # Barge-in leaves two turns of one role together, which many templates refuse.
        if not messages or messages[-1]["role"] != role or role == "tool":
            messages.append(ChatMessage(role=role, content=""))
            contents.append([])
        contents[-1] += parts
        return messages[-1]

    def add_call(item: Item, result: str) -> None:
        # Hosted APIs refuse a call that its result does not follow, as when the caller cuts in.
        function = FunctionCall(name=item.name, arguments=item.current_text)
        add("assistant")["tool_calls"] = [plain_call(ToolCall(id=item.call_id, function=function))]
        add("tool", ContentPart(type="text", text=result))["tool_call_id"] = item.call_id

    if settings.fields.instructions:
        add("system", ContentPart(type="text", text=settings.fields.instructions))
    for item in items:
        if item.role == "function_call":
            if item.call_id not in results:
                add_call(item, NO_RESULT_YET)
        elif item.role == "function_call_output":
            if item.call_id in calls and item is results[item.call_id]:
                add_call(calls[item.call_id], item.current_text)
        else:
            for part in item.parts:
                if isinstance(part, InputAudioPart) and multimodal and part.clip:
                    heard.append(part)
                    add(item.role, ContentPart(type="audio"))
                elif isinstance(part, InputAudioPart) and part.pending:
                    return None
                elif part.current_text:
                    add(item.role, ContentPart(type="text", text=part.current_text))
    if all(message["role"] != "user" for message in messages):
        add("user")  # a greeting; templates want someone to answer
    for message, parts in zip(messages, contents, strict=True):
        has_audio = any(part["type"] == "audio" for part in parts)
        message["content"] = parts if has_audio else "\n".join(part["text"] for part in parts)
    conversation = cast(Conversation, {"messages": messages, **settings.tools})
    options = ChatOptions(
        conversation=conversation,
        max_tokens=settings.fields.max_output_tokens,
        leave_room=can_evict and len(_evictable(items, settings)) > 1,
    )
    clips, encoded = tuple(part.clip for part in heard), tuple(part.encoded for part in heard)
    return ReplyRequest(options, clips, settings.voice, settings.llm, encoded)


def items_to_evict(items: Sequence[Item], settings: SessionSettings) -> list[Item]:
    """The oldest items, in whole turns if possible. System messages and the last item stay."""
    truncation, evictable = settings.fields.truncation, _evictable(items, settings)
    share = truncation.retention_ratio if isinstance(truncation, Retention) else KEPT_SHARE
    sizes = [_size(item) for item in evictable]
    budget = share * sum(sizes)
    any_cut = range(1, len(evictable))
    cuts = [cut for cut in any_cut if evictable[cut].role == "user"] or any_cut
    fitting = (cut for cut in cuts if sum(sizes[cut:]) <= budget)
    return evictable[: next(fitting, max(cuts, default=0))]


def oversized_items(items: Sequence[Item], settings: SessionSettings) -> list[Item]:
    """The item at fault, if any, in a prompt that does not fit with nothing left to evict."""
    fixed = settings.size + sum(_size(item) for item in items if item.role == "system")
    return [item for item in _evictable(items, settings) if _size(item) > fixed + SHORT]


def _evictable(items: Sequence[Item], settings: SessionSettings) -> list[Item]:
    if settings.fields.truncation == "disabled":
        return []
    return [item for item in items if item.role != "system"]


def _size(item: Item) -> float:
    seconds = sum(part.seconds for part in item.audio_parts if not part.current_text)
    return LETTERS_A_MESSAGE + len(item.current_text) + LETTERS_A_SECOND * seconds
