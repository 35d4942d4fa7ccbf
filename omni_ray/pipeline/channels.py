"""Merges the transcripts of a recording's channels by time, an utterance at a time."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from itertools import count

from omni_ray.messages import Stream, TranscriptChunk
from omni_ray.pipeline.transcript_parts import sentences_of
from omni_ray.runtime.streams import in_order, stream_of
from omni_ray.text.clauses import CLOSERS, WIDE_PAUSES, WIDE_STOPS
from omni_ray.text.scripts import starts_unspaced

PAUSE_SECONDS = 0.7  # room for another's turn; word times understate a pause


async def merged_by_time(streams: Sequence[Stream[TranscriptChunk]]) -> Stream[TranscriptChunk]:
    """The streams' utterances in the order that they start. It holds one window of each stream.

    A window without word times is one utterance. Windows without text are left out.
    """
    async with AsyncExitStack() as stack:
        for stream in streams:
            await stack.enter_async_context(aclosing(stream))
        channels = [await stack.enter_async_context(aclosing(_utterances(s))) for s in streams]
        firsts = in_order(stream_of(channels), _next, at_once=len(channels))
        async with aclosing(firsts):
            heads = [head async for head in firsts]
        previous, previous_channel = "", None
        for offset in count():
            waiting = [(head.start, channel, head) for channel, head in enumerate(heads) if head]
            if not waiting:
                return
            _, channel, utterance = min(waiting)
            if channel != previous_channel and _needs_space(previous, utterance.text):
                utterance = _after_space(utterance)
            yield replace(utterance, offset=offset, consumed=None)
            previous, previous_channel = utterance.text.rstrip(), channel
            heads[channel] = await _next(channels[channel])


async def _next(utterances: Stream[TranscriptChunk]) -> TranscriptChunk | None:
    return await anext(utterances, None)


async def _utterances(windows: Stream[TranscriptChunk]) -> Stream[TranscriptChunk]:
    async for window in windows:
        for sentence in sentences_of(window, PAUSE_SECONDS):
            yield sentence


def _needs_space(previous: str, text: str) -> bool:
    """Whether to part two channels' texts. Only scripts without spaces on both sides need none."""
    if not previous or text[0].isspace():
        return False
    last = previous.rstrip(CLOSERS)[-1:]
    return not (
        starts_unspaced(text) and (starts_unspaced(last) or last in WIDE_STOPS + WIDE_PAUSES)
    )


def _after_space(utterance: TranscriptChunk) -> TranscriptChunk:
    if words := utterance.words:
        words = [replace(words[0], word=f" {words[0].word}"), *words[1:]]
    return replace(utterance, text=f" {utterance.text}", words=words)
