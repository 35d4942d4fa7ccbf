"""Pipeline jobs: the requests that a session makes of the models, and how each is run."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any, Generic, TypeVar

from omni_ray import messages
from omni_ray.api.realtime.settings import VOICE
from omni_ray.api.service import Service
from omni_ray.errors import InvalidRequest, OmniError
from omni_ray.media.raw import unpack
from omni_ray.media.resample import resampled
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.messages import AudioChunk, AudioInput, Chunk, ReplyChunk, Stream
from omni_ray.payload import Payload
from omni_ray.pipeline import CachedMedia, Job, Span, Voice
from omni_ray.pipeline.call_turn import TurnContext, TurnTranscriber
from omni_ray.pipeline.usage import UsageMeter
from omni_ray.runtime.streams import stream_of, until_none
from omni_ray.stages import ModelSpec

Out = TypeVar("Out", bound=Chunk)


@dataclass(frozen=True)
class TranscribeRequest:
    clip: bytes  # 16-bit, at the VAD's rate
    options: messages.TranscribeOptions
    model: ModelSpec | None = None  # or the default
    context: TurnContext = field(default_factory=TurnContext)


@dataclass(frozen=True)
class TurnEndRequest:
    """Asks the config's `turn_detector` whether the speaker has finished."""

    clip: bytes  # 16-bit, at the VAD's rate


@dataclass(frozen=True)
class ReplyRequest:
    """A chat request. It compares by value: a speculative job is reused for an equal one."""

    options: messages.ChatOptions
    clips: tuple[bytes, ...]  # for a multimodal model
    voice: Voice | None
    model: ModelSpec | None = None  # or the default
    encoded: tuple[dict[str, Payload], ...] = field(default=(), compare=False)  # of each clip


@dataclass(frozen=True)
class ReadAloudRequest:
    text: str
    voice: Voice | None


@dataclass(frozen=True)
class DuplexRequest:
    instructions: str
    voice: Voice | None
    units: asyncio.Queue[messages.DuplexInput | None]


JobRequest = TranscribeRequest | TurnEndRequest | ReplyRequest | ReadAloudRequest | DuplexRequest


@dataclass(eq=False)
class PipelineJob(Generic[Out]):
    """A request, and its results so far. It runs for as long as its session lists it."""

    request: JobRequest
    chunks: list[Out] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    done: bool = False
    error: OmniError | None = None
    own_usage: UsageMeter | None = None  # of a speculative job, which the client may never get

    @property
    def paused(self) -> bool:
        """A speculative job pauses at its first audio, until a response takes that."""
        return bool(self.chunks) and isinstance(self.chunks[-1], AudioChunk)

    @property
    def waits_for_client(self) -> bool:
        return self.paused or isinstance(self.request, DuplexRequest)


AnyJob = PipelineJob[Any]
TranscriptionJob = PipelineJob[messages.TranscriptChunk]
TurnEndJob = PipelineJob[messages.TurnEndChunk]
ResponseJob = PipelineJob[ReplyChunk | AudioChunk]


async def start_job(request: JobRequest, service: Service, job: Job) -> Stream[Chunk]:
    """Resolve a request's voice, and return its stream from the pipeline."""
    pipeline, pool = service.pipeline, service.media_pool
    if isinstance(request, TranscribeRequest | ReplyRequest) and request.model:
        pipeline = pipeline.using(request.model)
    if isinstance(request, TranscribeRequest):
        transcriber = TurnTranscriber(pipeline, job, pool, request.context)
        return transcriber.transcribe(request.clip, request.options)
    if isinstance(request, TurnEndRequest):
        assert service.smart_turn
        detect, audio = service.smart_turn.probability, unpack(request.clip)
        probability = await asyncio.to_thread(detect, audio)  # not behind a long file's decoding
        return stream_of([messages.TurnEndChunk(offset=0, probability=probability)])
    if voice := request.voice:
        voice = await service.voice_resolver.resolve(job, voice, VOICE)
        voice = replace(voice, words=pipeline.speaker(voice).times_spoken_words)
        request = replace(request, voice=voice)
    if isinstance(request, DuplexRequest):
        return _converse(request, service, job)
    if isinstance(request, ReadAloudRequest):
        return _read_aloud(request, service, job)
    return pipeline.chat(job, request.options, voice, _chat_media(request, pipeline.spec("chat")))


def _chat_media(request: ReplyRequest, spec: ModelSpec) -> list[CachedMedia]:
    rate = spec.audio_input.sample_rate if spec.audio_input else SAMPLE_RATE

    def load(clip: bytes) -> AudioInput:
        return AudioInput(audio=resampled(unpack(clip), SAMPLE_RATE, rate), sample_rate=rate)

    pairs = zip_longest(request.clips, request.encoded)
    return [
        CachedMedia(partial(load, clip), {} if known is None else known) for clip, known in pairs
    ]


async def _converse(request: DuplexRequest, service: Service, job: Job) -> Stream[Chunk]:
    options, voice = messages.DuplexOptions(instructions=request.instructions), request.voice
    chunks = service.pipeline.converse(job, until_none(request.units), options, voice)
    checked_reply = -1
    async with aclosing(chunks):
        async for chunk in chunks:
            # Consent can be withdrawn, so each reply looks its voice up again.
            if voice and voice.sample and chunk.reply is not None and chunk.reply > checked_reply:
                checked_reply = chunk.reply
                _, sample = await service.voice_resolver.lookup(voice.name, VOICE, job.key_name)
                if not sample or sample.clip != voice.sample.clip:
                    raise InvalidRequest(f"the voice '{voice.name}' has been deleted", VOICE)
            yield chunk


async def _read_aloud(request: ReadAloudRequest, service: Service, job: Job) -> Stream[Chunk]:
    yield ReplyChunk(offset=0, text=request.text)
    if request.voice:
        text = stream_of([messages.TextInput(text=request.text)])
        async with aclosing(service.pipeline.speak(job, text, request.voice)) as chunks:
            async for chunk in chunks:
                yield chunk
