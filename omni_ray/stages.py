"""The stage protocols that a model implements, and the `ModelSpec` that describes it.

A stage takes a stream of messages and yields a stream of chunks; `messages.py` has their fields.
A family subclasses `Encoder`, `Thinker`, `Talker` or `Vocoder`, and overrides the methods of its
tasks. Model work belongs on another thread, since these methods run on the replica's event loop.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from omni_ray.errors import BadPayload, MissingConditioning
from omni_ray.messages import (
    AudioChunk,
    ChatOptions,
    Chunk,
    DuplexInput,
    DuplexOptions,
    DuplexText,
    EncodedMedia,
    MediaInput,
    ReplyChunk,
    Stream,
    TalkerChunk,
    TalkerOptions,
    TextInput,
    TranscribeOptions,
    TranscriptChunk,
    VocoderOptions,
    VoiceClip,
    VoiceFeatures,
    media_input,
)
from omni_ray.messages import Chunks as Chunks
from omni_ray.messages import StageName as StageName
from omni_ray.messages import Task as Task
from omni_ray.payload import BULK, Message, Payload
from omni_ray.runtime import Runtime as Runtime

STAGES: tuple[StageName, ...] = ("encoder", "thinker", "talker", "vocoder")
ROLES: dict[Task, str] = {"transcribe": "asr", "chat": "llm", "speak": "tts", "duplex": "omni"}
DIARIZE = "diarize"  # the task of the speaker encoder, which sits beside a model's own encoder
WATERMARK = "watermark"  # the vocoder stage's task of marking audio that the gateway has stretched
KEPT = "kept"  # marks a cloned voice's features, which come first in every call, uncounted
M = TypeVar("M", bound=Message)
TalkerInput = TypeVar("TalkerInput", bound=Message)
VocoderInput = TypeVar("VocoderInput", bound=TalkerChunk)


@dataclass(frozen=True)
class Call:
    """One request's call to a stage. It always means "continue from here".

    A first call is one that has emitted nothing yet. After a crash, another replica gets the same
    call, and yields what follows `emitted`.
    """

    request: Payload  # the stage's options, with `task`, `model`, `seed` and `turn`
    inputs: AsyncIterator[Payload]  # starts at input number `consumed`
    emitted: Sequence[Payload] = ()  # without bulk; from the last chunk that had `consumed`
    report_prompt: Callable[[int], None] = lambda tokens: None  # its size, before the prefill

    @property
    def task(self) -> str:
        return self.request.need("task", str)

    @property
    def seed(self) -> int:
        return self.request.need("seed", int)

    @property
    def consumed(self) -> int:
        """How many inputs an earlier replica had finished with."""
        return self.emitted[0].option("consumed", int, 0) if self.emitted else 0

    @property
    def last_offset(self) -> int:
        """The offset of the last chunk that was emitted, or -1."""
        return self.emitted[-1].need("offset", int) if self.emitted else -1

    def resume_state(self, kind: type[M]) -> M | None:
        """The `resume` field of the last chunk that was emitted."""
        state = Chunk.of(self.emitted[-1]).resume if self.emitted else None
        return None if state is None else kind.of(state)

    def resume_states(self, kind: type[M]) -> list[M]:
        """The `resume` field of each emitted chunk that has one."""
        states = (Chunk.of(chunk).resume for chunk in self.emitted)
        return [kind.of(state) for state in states if state is not None]

    async def voice(self, kind: type[M]) -> M:
        """Take the first input: the `VoiceFeatures` that the encoder addressed to this stage."""
        return kind.of(await self.conditioning(*kind.required_fields()))

    async def conditioning(self, *fields: str) -> Payload:
        """`voice`, as a plain payload. It must have these fields, in its bulk or beside it."""
        first = Payload(await anext(self.inputs, {}))
        voice = Payload(first, **first.option(BULK, Payload, Payload()), bulk=None)
        if KEPT not in voice:
            raise MissingConditioning("no voice's conditioning came before the other inputs")
        if missing := [name for name in fields if name not in voice]:
            raise MissingConditioning(f"the voice's conditioning lacks {', '.join(missing)}")
        return voice

    async def typed_inputs(self, parse: Callable[[Payload], M]) -> AsyncIterator[M]:
        async for fields in self.inputs:
            yield parse(fields)


class Stage(Protocol):
    """One model's part in one stage. It is loaded and warm once it is constructed."""

    def run(self, call: Call) -> Chunks:
        """Yield what follows `call.emitted`."""

    def check_health(self) -> None:
        """Raise if the replica should be replaced."""
        return


class Encoder(Stage, Protocol):
    """Turns audio, images and voices into features."""

    def run(self, call: Call) -> Chunks:
        match call.task:
            case "speak":
                return self.encode_voice(call, call.typed_inputs(VoiceClip.of))
            case "duplex":
                return self.encode_units(call, call.typed_inputs(DuplexInput.of))
        return self.encode_media(call, call.typed_inputs(media_input))

    def encode_media(self, call: Call, media: AsyncIterator[MediaInput]) -> Stream[EncodedMedia]:
        """One chunk for each input, to transcribe or to chat about."""
        raise _unsupported(call)

    def encode_voice(self, call: Call, clips: AsyncIterator[VoiceClip]) -> Stream[VoiceFeatures]:
        """One chunk for each later stage that needs the voice."""
        raise _unsupported(call)

    def encode_units(self, call: Call, units: AsyncIterator[DuplexInput]) -> Stream[Chunk]:
        """One chunk for each unit of a duplex conversation."""
        raise _unsupported(call)


class Thinker(Stage, Protocol):
    """The language model. Hidden states for its own talker go in its chunks' extra fields."""

    def run(self, call: Call) -> Chunks:
        request, media = call.request, call.typed_inputs(EncodedMedia.of)
        match call.task:
            case "transcribe":
                return self.transcribe(call, TranscribeOptions.of(request), media)
            case "speak":
                return self.read_aloud(call, call.typed_inputs(TextInput.of))
            case "duplex":
                return self.converse(call, DuplexOptions.of(request), call.typed_inputs(Chunk.of))
        return self.chat(call, ChatOptions.of(request), media)

    def transcribe(
        self, call: Call, options: TranscribeOptions, windows: AsyncIterator[EncodedMedia]
    ) -> Stream[TranscriptChunk]:
        raise _unsupported(call)

    def chat(
        self, call: Call, options: ChatOptions, media: AsyncIterator[EncodedMedia]
    ) -> Stream[ReplyChunk]:
        raise _unsupported(call)

    def read_aloud(self, call: Call, text: AsyncIterator[TextInput]) -> Stream[Chunk]:
        """What an omni model's talker needs to say a given text word for word."""
        raise _unsupported(call)

    def converse(
        self, call: Call, options: DuplexOptions, units: AsyncIterator[Chunk]
    ) -> Stream[DuplexText]:
        """One call lasts a whole duplex conversation, with one chunk for each unit."""
        raise _unsupported(call)


class Talker(Stage, Protocol[TalkerInput]):
    """Turns text into speech codes or latents."""

    input_type: type[TalkerInput]  # `TextInput`, or what an omni model's own thinker sends

    def run(self, call: Call) -> Chunks:
        inputs = call.typed_inputs(self.input_type.of)
        return self.talk(call, TalkerOptions.of(call.request), inputs)

    def talk(
        self, call: Call, options: TalkerOptions, inputs: AsyncIterator[TalkerInput]
    ) -> Stream[TalkerChunk]:
        raise _unsupported(call)


class Vocoder(Stage, Protocol[VocoderInput]):
    """Turns speech codes or latents into audio."""

    input_type: type[VocoderInput]  # what the family's talker sends

    def run(self, call: Call) -> Chunks:
        inputs = call.typed_inputs(self.input_type.of)
        return self.vocode(call, VocoderOptions.of(call.request), inputs)

    def vocode(
        self, call: Call, options: VocoderOptions, inputs: AsyncIterator[VocoderInput]
    ) -> Stream[AudioChunk]:
        raise _unsupported(call)


def part_key(task: str, model_id: str) -> str:
    """The key of a model that is not its task's default, among a replica's `Stage`s."""
    return f"{task}:{model_id}"


def _unsupported(call: Call) -> BadPayload:
    return BadPayload(f"a stage on the model's route for '{call.task}' does not implement it")


@dataclass(frozen=True)
class AudioInputSpec:
    """The audio that a model takes. The gateway resamples to its rate, and cuts its windows."""

    sample_rate: int
    window_seconds: float
    languages: Mapping[str, str]  # code to English name
    translates: bool = False
    times_words: bool = False


@dataclass(frozen=True)
class MultimodalSpec:
    """The sizes and token costs of the media that a chat model takes itself."""

    context: int  # tokens
    audio_tokens_per_second: float
    patch_size: int  # a token covers a square of this many pixels a side,
    frames_per_token: int  # through this many frames
    image_pixels: tuple[int, int]  # least and most
    video_pixels: tuple[int, int]  # of one frame
    video_fps: float
    video_frames: int
    pixels_per_token: int | None = None  # for a model that scales pictures itself
    audio_in_video: bool = False  # it takes a video's sound track, as `FramesInput.sound`


@dataclass(frozen=True)
class DuplexSpec:
    """The units in which a full-duplex model takes the caller's audio."""

    unit_seconds: float = 1.0
    sample_rate: int = 16_000


@dataclass(frozen=True)
class Sample:
    """A reference recording of a voice, as the file that it came in, and its transcript."""

    clip: bytes = field(repr=False)
    text: str = field(default="", repr=False)


@dataclass(frozen=True)
class Cloning:
    """Marks a model that clones voices. Each of its voices is a `Sample`."""

    samples: Mapping[str, Sample]  # of its own voices
    reads_text: bool  # it wants a sample's transcript


@dataclass(frozen=True)
class ModelSpec:
    """All that the gateway knows of a model. It needs no weights."""

    name: str
    routes: Mapping[Task, tuple[StageName, ...]]  # the stages that each task passes through
    audio_input: AudioInputSpec | None = None
    voices: tuple[str, ...] = ()  # the first is the default
    supports_speed: bool = False  # its talker sets each sound's duration, so it follows `speed`
    tools: bool = False
    multimodal: MultimodalSpec | None = None
    cloning: Cloning | None = None
    aliases: tuple[str, ...] = ()
    duplex: DuplexSpec = DuplexSpec()  # read only if it has that route
    mixes_voices: bool = False  # it takes a mix of its voices, as `text.voice_mix` reads one
    version: str = ""  # tells checkpoints apart that are served under one name
    speaker_encoder: str = ""  # the id of the one in its encoder stage, if it has one
    watermarked: bool = False  # its vocoder stage adds a watermark

    @property
    def id(self) -> str:
        """What a stage call asks for. Replicas with the same id can take over from each other."""
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def names(self) -> tuple[str, ...]:
        """What a client may call it."""
        return self.name, *self.aliases

    @property
    def stages(self) -> tuple[StageName, ...]:
        return tuple(s for s in STAGES if any(s in route for route in self.routes.values()))

    @property
    def times_spoken_words(self) -> bool:
        """A talker that sets the durations also reports when each word is said."""
        return self.supports_speed


# Their released names
Hearing = AudioInputSpec
Senses = MultimodalSpec
