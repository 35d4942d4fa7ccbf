"""What a session asks of the pipeline."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing, closing
from dataclasses import dataclass, field, replace
from typing import Any

from omni_ray.api.inputs.media import windows_of
from omni_ray.api.realtime.settings import VOICE
from omni_ray.api.service import Service
from omni_ray.errors import InvalidRequest, OmniError
from omni_ray.media.raw import unpack
from omni_ray.media.recording import Recording
from omni_ray.media.tempo import Tempo
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Payload
from omni_ray.pipeline import Job, Span, Voice
from omni_ray.runtime.streams import stream_of, until_none
from omni_ray.stages import Chunks
from omni_ray.voices.resolution import cast, named_voice


@dataclass(frozen=True)
class Hear:
    clip: bytes  # 16-bit, at the VAD's rate
    options: Mapping[str, Any]


@dataclass(frozen=True)
class Answer:
    options: Mapping[str, Any]
    clips: tuple[bytes, ...]  # for a model with senses
    voice: Voice | None


@dataclass(frozen=True)
class Read:
    text: str
    voice: Voice | None


@dataclass(frozen=True)
class Converse:
    instructions: str
    voice: Voice | None
    units: asyncio.Queue[Payload | None] = field(default_factory=asyncio.Queue)


Work = Hear | Answer | Read | Converse


@dataclass(eq=False)
class Run:
    """One piece of work, and what has come of it. It runs for as long as its session lists it."""

    work: Work
    chunks: list[Payload] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    ended: bool = False
    error: OmniError | None = None

    @property
    def held(self) -> bool:
        """Work that began early stops at its first audio, until someone takes that."""
        return any("audio" in chunk for chunk in self.chunks[-1:])

    @property
    def idle(self) -> bool:
        """It goes on only when the client does something."""
        return self.held or isinstance(self.work, Converse)


async def perform(work: Work, service: Service, job: Job) -> Chunks:
    if isinstance(work, Hear):
        return _hear(work, service, job)
    if work.voice:
        work = replace(work, voice=await cast(service, job, work.voice, VOICE))
    if isinstance(work, Converse):
        return _converse(work, service, job)
    if isinstance(work, Read):
        chunks = _read(work, service, job)
    else:
        media = [Payload(audio=unpack(clip), sample_rate=SAMPLE_RATE) for clip in work.clips]
        chunks = service.pipeline.chat(job, work.options, work.voice, media)
    if work.voice and work.voice.speed != 1 and not service.pipeline.spec("speak").supports_speed:
        return _at_speed(chunks, work.voice.speed)
    return chunks


async def _hear(work: Hear, service: Service, job: Job) -> Chunks:
    audio_input = service.pipeline.spec("transcribe").audio_input
    assert audio_input
    with closing(Recording(SAMPLE_RATE)) as recording:
        await asyncio.to_thread(lambda: recording.append(unpack(work.clip)))
        windows = windows_of(recording, audio_input, service.media_pool)
        async with aclosing(service.pipeline.transcribe(job, windows, work.options)) as chunks:
            async for chunk in chunks:
                yield chunk


async def _converse(work: Converse, service: Service, job: Job) -> Chunks:
    options, voice, checked = {"instructions": work.instructions}, work.voice, -1
    chunks = service.pipeline.converse(job, until_none(work.units), options, voice)
    async with aclosing(chunks):
        async for chunk in chunks:
            # Consent can be withdrawn, so each reply looks its voice up again.
            if voice and voice.sample and chunk.option("reply", int, -1) > checked:
                checked = chunk["reply"]
                _, sample = await named_voice(service, voice.name, VOICE)
                if not sample or sample.clip != voice.sample.clip:
                    raise InvalidRequest(f"the voice '{voice.name}' has been deleted", VOICE)
            yield chunk


async def _read(work: Read, service: Service, job: Job) -> Chunks:
    yield (text := Payload(text=work.text))
    if work.voice:
        async with aclosing(service.pipeline.speak(job, stream_of([text]), work.voice)) as chunks:
            async for chunk in chunks:
                yield chunk


async def _at_speed(chunks: Chunks, speed: float) -> Chunks:
    tempo = None
    async with aclosing(chunks):
        async for chunk in chunks:
            if "audio" in chunk:
                tempo = tempo or Tempo(speed, chunk.need("sample_rate", int))
                audio = await asyncio.to_thread(tempo.feed, chunk.array("audio"))
                chunk = Payload(chunk, audio=audio, words=None)
            yield chunk
    if tempo:
        yield Payload(audio=tempo.feed(None), sample_rate=tempo.rate)
