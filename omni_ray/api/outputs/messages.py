"""Writes a reply in the shape of Anthropic's Messages, whole or as events."""

import json
import uuid
from collections.abc import Iterator
from contextlib import aclosing

from omni_ray.api.outputs.reply import (
    FinishedReply,
    ReplyEvents,
    ReplyStart,
    ReplyTextDelta,
    end_of,
)
from omni_ray.api.outputs.streaming import NamedEvent, named_event
from omni_ray.api.schemas.messages import (
    AnthropicMessage,
    AnthropicText,
    AnthropicToolUse,
    AnthropicUsage,
    MessagesRequest,
    StopReason,
)
from omni_ray.messages import Stream


class MessagesWriter:
    """The content is a text block, if the reply has text, and then a block for each tool call."""

    def __init__(self, body: MessagesRequest, model: str, reply: ReplyEvents) -> None:
        self._id, self._model = f"msg_{uuid.uuid4().hex}", model
        self._max_tokens, self._reply = body.max_tokens, reply

    async def whole(self) -> str:
        end = await end_of(self._reply)
        message = self._ending(end)
        if end.text is not None:
            message.content.append(AnthropicText(text=end.text))
        for call in end.tool_calls:
            name, arguments = call.function.name, json.loads(call.function.arguments)
            message.content.append(AnthropicToolUse(id=call.id, name=name, input=arguments))
        # A model's arguments may hold half of a surrogate pair, which only ASCII can carry.
        return json.dumps(message.model_dump(mode="json"))

    async def events(self) -> Stream[NamedEvent]:
        has_text = False
        async with aclosing(self._reply) as reply:
            async for part in reply:
                if isinstance(part, ReplyStart):
                    message = self._message(AnthropicUsage(input_tokens=part.prompt_tokens))
                    yield named_event("message_start", message=message)
                elif isinstance(part, ReplyTextDelta):
                    if not has_text:
                        has_text, block = True, AnthropicText()
                        yield named_event("content_block_start", index=0, content_block=block)
                    delta = {"type": "text_delta", "text": part.text}
                    yield named_event("content_block_delta", index=0, delta=delta)
                elif isinstance(part, FinishedReply):
                    for event in self._closing_events(part):
                        yield event

    def _closing_events(self, end: FinishedReply) -> Iterator[NamedEvent]:
        if end.text is not None:
            yield named_event("content_block_stop", index=0)
        for index, call in enumerate(end.tool_calls, 0 if end.text is None else 1):
            block = AnthropicToolUse(id=call.id, name=call.function.name)
            delta = {"type": "input_json_delta", "partial_json": call.function.arguments}
            yield named_event("content_block_start", index=index, content_block=block)
            yield named_event("content_block_delta", index=index, delta=delta)
            yield named_event("content_block_stop", index=index)
        message = self._ending(end)
        stop = message.model_dump(include={"stop_reason", "stop_sequence"})
        yield named_event("message_delta", delta=stop, usage=message.usage)
        yield named_event("message_stop")

    def _message(self, usage: AnthropicUsage) -> AnthropicMessage:
        return AnthropicMessage(id=self._id, model=self._model, usage=usage)

    def _ending(self, end: FinishedReply) -> AnthropicMessage:
        """The finished message, without its content."""
        usage = AnthropicUsage(input_tokens=end.prompt_tokens, output_tokens=end.output_tokens)
        message = self._message(usage)
        message.stop_reason = self._stop_reason(end)
        if message.stop_reason == "stop_sequence":
            message.stop_sequence = end.stop_string
        return message

    def _stop_reason(self, end: FinishedReply) -> StopReason:
        if end.finish_reason == "tool_calls":
            return "tool_use"
        if end.finish_reason == "stop":
            return "stop_sequence" if end.stop_string else "end_turn"
        # Without a remote model's usage, `output_tokens` is only an estimate.
        has_tokens_left = end.prompt_tokens and end.output_tokens < self._max_tokens
        return "model_context_window_exceeded" if has_tokens_left else "max_tokens"
