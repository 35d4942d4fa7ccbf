"""The internal reply stream, which each chat protocol writes in its own shape.

It is one `ReplyStart`, any `ReplyTextDelta` and `AudioChunk`, and one `FinishedReply`.
"""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from omni_ray.api.schemas.chat import FunctionCall, ToolCall, new_call_id
from omni_ray.errors import BadPayload
from omni_ray.messages import AudioChunk, FinishReason, ReplyChunk, SampledLogprob, Stream
from omni_ray.pipeline.usage import Quantity, UsageMeter


@dataclass(frozen=True)
class ReplyStart:
    """It waits for the first output, so that an error before that still sets the HTTP status."""

    prompt_tokens: int  # 0 from a thinker that knows it only at the end


@dataclass(frozen=True)
class ReplyTextDelta:
    text: str
    logprobs: Sequence[SampledLogprob] = ()


@dataclass(frozen=True)
class FinishedReply:
    """The whole reply, but for its audio."""

    text: str | None  # None if there was no delta, which only a reply with calls can lack
    logprobs: Sequence[SampledLogprob]
    tool_calls: Sequence[ToolCall]
    finish_reason: FinishReason
    stop_string: str | None  # the one that ended it
    prompt_tokens: int
    output_tokens: int


ReplyEvents = Stream[ReplyStart | ReplyTextDelta | AudioChunk | FinishedReply]


async def reply_events(
    chunks: Stream[ReplyChunk | AudioChunk], usage: UsageMeter, parallel_tool_calls: bool
) -> ReplyEvents:
    """A pipeline's chunks as events. `usage` is the meter of their job."""
    texts, logprobs = list[str](), list[SampledLogprob]()
    last, has_begun = ReplyChunk(text=""), False  # the last has the usage and the tool calls
    async with aclosing(chunks):
        async for chunk in chunks:
            if not has_begun:
                has_begun = True
                yield ReplyStart(int(usage.total(Quantity.PROMPT_TOKENS)))
            if isinstance(chunk, AudioChunk):
                yield chunk
                continue
            last = chunk
            if chunk.text or chunk.logprobs:
                texts.append(chunk.text)
                logprobs += chunk.logprobs or ()
                yield ReplyTextDelta(chunk.text, chunk.logprobs or ())
    if not last.finish_reason:
        raise BadPayload("the thinker's last chunk lacks its finish_reason")
    calls = (last.tool_calls or ())[: None if parallel_tool_calls else 1]
    if not (texts or calls):  # clients expect a reply to have one part at least
        texts.append("")
        yield ReplyTextDelta("")
    functions = (FunctionCall(name=call.name, arguments=call.arguments) for call in calls)
    yield FinishedReply(
        text="".join(texts) if texts else None,
        logprobs=logprobs,
        tool_calls=[ToolCall(id=new_call_id(), function=function) for function in functions],
        finish_reason=last.finish_reason,
        stop_string=last.stop_string,
        prompt_tokens=last.prompt_tokens,
        output_tokens=last.output_tokens,
    )


async def end_of(events: ReplyEvents) -> FinishedReply:
    """Wait for a whole reply."""
    (end,) = [event async for event in events if isinstance(event, FinishedReply)]
    return end
