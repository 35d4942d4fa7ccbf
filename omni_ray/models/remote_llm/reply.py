"""Turns the upstream's events into a reply's chunks."""

import json
import math
from collections.abc import Sequence

from omni_ray.errors import UpstreamBadReply, UpstreamFailed, UpstreamRejected
from omni_ray.messages import (
    ChatOptions,
    FinishReason,
    ReplyChunk,
    SampledLogprob,
    ToolInvocation,
    tool_names,
)
from omni_ray.models.remote_llm.events import UpstreamChoice, UpstreamEvent, UpstreamUsage
from omni_ray.models.remote_llm.options import RemoteOptions
from omni_ray.models.remote_llm.resume import ContinuationFilter, ReplayFilter, reply_lost
from omni_ray.models.remote_llm.secret import MASK, ApiKey, KeyFilter
from omni_ray.models.remote_llm.tool_calls import CallAssembler, is_json_object
from omni_ray.text.reasoning import MORE_THINK_MARKS, ReasoningFilter
from omni_ray.text.reply import ParsedToolCall, ReplyParser

LONGEST_REPLY = 1_000_000  # characters, with one more for each delta and log probability
CUT_SHORT = ("length", "model_length", "max_tokens")


class RemoteReply:
    """What follows `emitted`. Its text loses reasoning, the key, tool markup and what was said.

    `tokens` counts the upstream's deltas, which are mostly one token each. Offsets follow it.
    """

    def __init__(
        self,
        options: ChatOptions,
        remote: RemoteOptions,
        key: ApiKey,
        emitted: Sequence[ReplyChunk],
    ) -> None:
        self._options, conversation = options, options.conversation
        self.said = "".join(chunk.text for chunk in emitted)
        self._offset = emitted[-1].offset if emitted else -1
        # A server would begin its grammar again, so JSON is always replayed.
        may_continue = remote.resume == "continue" and "json_format" not in conversation
        self.continues = may_continue and bool(self.said.strip())
        self.tokens = self._earlier_tokens = self._offset if self.continues else 0
        self._continuation = ContinuationFilter(self.said) if self.continues else None
        closer = "" if self.continues else remote.reasoning_end or ""
        self._reasoning = ReasoningFilter(closer, MORE_THINK_MARKS)
        self._key = KeyFilter(key)
        self._parser = ReplyParser.of(conversation, options.stop)
        self._replay = ReplayFilter(self.said)
        self._calls = CallAssembler()
        self._usage, self._finish_reason = UpstreamUsage(), ""
        self._size, self._reasoned = 0, False
        self._text: list[str] = []  # since the last chunk
        self._answer: list[str] = []  # all of the visible text
        self._logprobs: list[SampledLogprob] = []  # of the visible text
        self._held_logprobs: list[SampledLogprob] = []  # of text that a filter holds
        self._logprobs_sent = sum(len(chunk.logprobs or ()) for chunk in emitted)
        self.is_at_limit = self.continues and self.tokens >= (options.max_tokens or math.inf)
        if self.is_at_limit:
            self._finish_reason = "length"
        if self.continues:
            self._logprobs_sent = 0
            self._show(self._parser.feed(self.said))

    @property
    def has_text(self) -> bool:
        """Whether the next chunk would have any."""
        return bool(self._text)

    def add(self, event: UpstreamEvent) -> bool:
        """Take an event. Returns False once a stop string has ended the reply."""
        choice = event.choice
        delta = choice.delta
        self._usage = event.usage or self._usage
        self._finish_reason = self._finish_reason or choice.finish_reason
        self.tokens += delta.has_tokens
        self._size += delta.has_tokens + len(delta.text) + len(choice.logprobs.content)
        if not self._calls.calls:  # what follows a call was written before its result
            self._add_text(choice)
        for call in delta.tool_calls:
            self._size += len(call.function.arguments)
            self._calls.add(call)
        if self._size > LONGEST_REPLY:
            raise UpstreamBadReply(f"the remote LLM wrote more than {LONGEST_REPLY} characters")
        return not self._parser.stopped

    def next_chunk(self) -> ReplyChunk:
        """What has come since the last chunk."""
        self._offset = max(self._offset + 1, self.tokens)
        text, self._text = "".join(self._text), []
        logprobs = None if self._options.logprobs is None else self._logprobs[self._logprobs_sent :]
        self._logprobs_sent += len(logprobs or ())
        return ReplyChunk(offset=self._offset, text=text, logprobs=logprobs)

    def last_chunk(self) -> ReplyChunk:
        """The rest of the text, with the tool calls and the usage."""
        text = self._continuation.finish() if self._continuation else ""
        text = self._reasoning.feed(text) + self._reasoning.finish()
        text = self._key.feed(text) + self._key.finish()
        self._show(self._parser.feed(text))
        rest, written_calls = self._parser.finish()
        self._show(rest)
        if self._replay.unmatched:
            raise reply_lost()
        if (text or rest) and MASK not in text:
            self._logprobs += self._held_logprobs
        cut_short = self._finish_reason in CUT_SHORT and not self._parser.stopped
        calls = self._invocations(written_calls, cut_short)
        reason: FinishReason = "tool_calls" if calls else "length" if cut_short else "stop"
        self._check_ending(reason)
        earlier, usage = self._earlier_tokens, self._usage
        tokens = earlier + usage.completion_tokens if usage.completion_tokens else self.tokens
        return ReplyChunk(
            **self.next_chunk(),
            finish_reason=reason,
            stop_string=self._parser.stop_string,
            tool_calls=calls or None,
            prompt_tokens=max(usage.prompt_tokens - earlier, 0),
            completion_tokens=tokens,
        )

    def _add_text(self, choice: UpstreamChoice) -> None:
        delta, text = choice.delta, choice.delta.text
        self._reasoned |= delta.reasons
        if self._continuation:
            text = self._continuation.feed(text)
        text = self._reasoning.feed(text)
        if self._reasoned and not (self._answer or self._key.holding or self._parser.holding):
            text = text.lstrip()  # the space after the reasoning belongs to it
        masked = self._key.feed(text)
        self._show(self._parser.feed(masked))
        # Log probabilities spell their text out, so they are hidden and held with it.
        is_content = delta.text or not delta.has_tokens  # half a character has no text
        if self._reasoning.thinking or self._reasoning.dropped_all or MASK in masked:
            self._held_logprobs = []
        elif is_content and (top := self._options.logprobs) is not None:
            self._held_logprobs += [each.sampled(top) for each in choice.logprobs.content]
        filters = (self._reasoning, self._key, self._parser)
        if not (self._parser.stopped or any(each.holding for each in filters)):
            self._logprobs += self._held_logprobs
            self._held_logprobs = []

    def _show(self, text: str) -> None:
        if text:
            self._answer.append(text)
        if new := self._replay.feed(text):
            self._text.append(new)

    def _invocations(
        self, written: Sequence[ParsedToolCall], cut_short: bool
    ) -> list[ToolInvocation]:
        """The calls that the upstream streamed, or else those that it left in the text."""
        conversation = self._options.conversation
        names = set(tool_names(conversation))
        if isinstance(named := conversation.get("must_call"), str):
            names = {named}
        found = [(call.name, call.arguments) for call in self._calls.calls or written]
        if cut_short and found and not is_json_object(found[-1][1]):
            found.pop()
        calls = []
        for name, given in found:
            arguments = self._key.mask(given if given.strip() else "{}")
            if name not in names:
                raise UpstreamBadReply("the remote LLM called a tool that it was not offered")
            if not is_json_object(arguments):
                raise UpstreamBadReply(f"the remote LLM's arguments for '{name}' are not JSON")
            calls.append(ToolInvocation(name=name, arguments=arguments))
        return calls[:1] if conversation.get("single_call") else calls

    def _check_ending(self, reason: FinishReason) -> None:
        """Raise unless the reply is whole, and of the kind that was asked for."""
        options, conversation = self._options, self._options.conversation
        if self._finish_reason == "content_filter":
            raise UpstreamRejected("the remote LLM's content filter stopped the reply")
        if self._finish_reason in ("error", "abort"):
            raise UpstreamFailed("the remote LLM gave up in mid-reply")
        if reason != "stop":
            return
        if conversation.get("must_call"):
            raise UpstreamBadReply("the remote LLM called no tool, though tool_choice needs one")
        if self._parser.calling and not self._answer:  # or the caller would get silence
            raise UpstreamBadReply("the remote LLM wrote only a tool call that cannot be made")
        if "json_format" in conversation and not (options.stop or _is_json("".join(self._answer))):
            raise UpstreamBadReply("the remote LLM's reply is not the JSON that was asked for")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
