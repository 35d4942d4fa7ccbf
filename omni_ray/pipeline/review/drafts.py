"""`Draft`: a window of audio, with the transcript that it has so far."""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from omni_ray.media.phrases import voiced_seconds
from omni_ray.messages import AudioInput, Stream, TranscribeOptions, TranscriptChunk
from omni_ray.payload import Payload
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
