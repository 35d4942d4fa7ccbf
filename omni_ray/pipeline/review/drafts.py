"""`Draft`: a window of audio, with the transcript that it has so far."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from omni_ray.media.phrases import voiced_seconds
from omni_ray.messages import AudioInput, Stream, TranscribeOptions, TranscriptChunk, WindowEvidence
from omni_ray.payload import Payload
from omni_ray.pipeline.transcript_parts import split_before
from omni_ray.rpc.protocol import Source
from omni_ray.runtime.streams import numbered, stream_of

Transcribe = Callable[[Source, TranscribeOptions], Stream[TranscriptChunk]]  # one unchecked try


@dataclass(frozen=True)
class Draft:
    chunk: TranscriptChunk
    window: AudioInput | None  # None if the model gives no evidence, and is taken at its word

    @property
    def spoken_seconds(self) -> float:
        if self.window and self.window.speech is not None:
            return voiced_seconds(self.window.speech)
        return self.chunk.end - self.chunk.start

    @property
    def looped(self) -> bool:
        return bool(self.chunk.evidence and self.chunk.evidence.looped)


def shared_out(draft: Draft, parts: Sequence[AudioInput]) -> list[Draft | None]:
    """The draft's own text for each part of its window, or None where a part has none of it."""
    chunk, evidence = draft.chunk, draft.chunk.evidence
    if not (evidence and evidence.words and evidence.heard_at is not None):
        return [None] * len(parts)
    starts = [part.start - chunk.start for part in parts]
    homes = [bisect_right(starts[1:], word.start) for word in evidence.words]
    if homes != sorted(homes):
        return [None] * len(parts)
    cuts = [n for n in range(1, len(homes)) if homes[n] != homes[n - 1]]
    texts = split_before(replace(chunk, words=chunk.words or evidence.words), cuts)
    drafts = {}
    for number, text in zip(dict.fromkeys(homes), texts, strict=True):
        part, times = parts[number], evidence.heard_at - starts[number]
        seconds = len(part.audio) / part.sample_rate
        text = replace(
            text,
            start=part.start,
            end=part.start + seconds,
            words=chunk.words and text.words,
            evidence=WindowEvidence(heard_at=times[(times >= 0) & (times < seconds)]),
        )
        drafts[number] = Draft(text, part)
    return [drafts.get(number) for number in range(len(parts))]


async def drafts_of(
    transcribe: Transcribe, windows: Source, options: TranscribeOptions
) -> Stream[Draft]:
    """Transcribe the windows. Each is kept only until the thinker has consumed it."""
    waiting: dict[int, Payload] = {}

    async def noted() -> Source:
        async with aclosing(windows):
            async for number, window in numbered(windows, 0):
                waiting[number] = Payload(window)
                yield window

    async with aclosing(transcribe(noted(), options)) as chunks:
        async for chunk in chunks:
            draft = Draft(chunk, AudioInput.of(waiting[chunk.offset]) if chunk.evidence else None)
            for number in [number for number in waiting if number < (chunk.consumed or 0)]:
                del waiting[number]
            yield draft


async def redone(
    transcribe: Transcribe, options: TranscribeOptions, draft: Draft, parts: Sequence[AudioInput]
) -> list[Draft]:
    """New drafts of these parts of its window, to take this draft's place in the stream."""
    offset, consumed = draft.chunk.offset, draft.chunk.consumed
    async with aclosing(drafts_of(transcribe, stream_of(parts), options)) as drafts:
        return [
            replace(new, chunk=replace(new.chunk, offset=offset, consumed=consumed))
            async for new in drafts
        ]
