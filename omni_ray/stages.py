"""The four protocols that a model implements, and the spec that describes it.

Every stage takes a stream and yields a stream. Each chunk that it yields is a delta with:

- `offset`: where it starts, in the stream's own unit. Offsets rise strictly.
- `turn`: the turn that it belongs to. The host fills in the request's if it is left out.
- `bulk`, optionally: large tensors, which only the next stage opens.
- `consumed`, optionally: this many inputs, counted from the first, will never be needed
  again. The gateway then forgets them, and every earlier chunk.

A voice's conditioning is an input marked `kept`. It comes first in every call, and is not counted.

The task `duplex` is one call to each stage for a whole conversation. The encoder gets a second of
audio at a time, perhaps with `frames`, typed `text`, or an order to `hush`. For each such `unit`,
the thinker yields one chunk with its `text`. If it speaks, that also has the number of the `reply`,
whether the reply `ends`, and the `segment`, which is the unit whose text its audio will say. The
vocoder's chunks repeat those four.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from omni_ray.activity import Activity
from omni_ray.errors import MissingConditioning
from omni_ray.metrics import Metrics, NoMetrics
from omni_ray.payload import Payload

StageName = Literal["encoder", "thinker", "talker", "vocoder"]
STAGES: tuple[StageName, ...] = ("encoder", "thinker", "talker", "vocoder")
Task = Literal["transcribe", "chat", "speak", "duplex"]
ROLES: dict[Task, str] = {"transcribe": "asr", "chat": "llm", "speak": "tts", "duplex": "omni"}
Chunks = AsyncGenerator[Payload, None]


@dataclass(frozen=True)
class Call:
    """A request to continue from here. A first call is one that has emitted nothing yet."""

    request: Payload  # always has `task`, `seed` and `turn`
    inputs: AsyncIterator[Payload]  # starts at input number `consumed`
    emitted: Sequence[Payload] = ()  # without bulk; from the last chunk that had `consumed`

    @property
    def consumed(self) -> int:
        return self.emitted[0].option("consumed", int, 0) if self.emitted else 0

    async def conditioning(self, *fields: str) -> Payload:
        """Take the first input. It must be a voice with these fields, in its `bulk` or not."""
        first = Payload(await anext(self.inputs, {}))
        voice = Payload(first, **first.option("bulk", Payload, Payload()), bulk=None)
        if "kept" not in voice:
            raise MissingConditioning("no voice's conditioning came before the other inputs")
        if missing := [name for name in fields if name not in voice]:
            raise MissingConditioning(f"the voice's conditioning lacks {', '.join(missing)}")
        return voice


class Stage(Protocol):
    """One model's part in one stage. It is loaded and warm once it is constructed."""

    def run(self, call: Call) -> Chunks:
        """Yield what follows `call.emitted`. Model work belongs on another thread."""

    def check_health(self) -> None:
        """Raise if the replica should be replaced."""


class Encoder(Stage, Protocol):
    """In: `audio` and `sample_rate`, or RGB `frames`. Out: features in `bulk`, a chunk for each.

    To speak, in: a `clip`, as a file's bytes. Out: a chunk for each stage, named under `to`.
    """


class Thinker(Stage, Protocol):
    """In: the encoder's chunks, if any. Out: `text`, with the `tokens` that spell it.

    A transcript's chunks add `language`, `start` and `end`, and `words` when asked. A
    reply's last chunk has `finish_reason`, `prompt_tokens` and any `tool_calls`. States
    that a talker needs go in `bulk`.
    """


class Talker(Stage, Protocol):
    """In: `text`, cut anywhere, or the chunks of its own model's thinker.

    Out: codes, or latents in `bulk`, and the `words` that they say.
    """


class Vocoder(Stage, Protocol):
    """In: the talker's chunks. Out: mono `audio`, `sample_rate`, and the talker's `words`.

    A word is a mapping of `word`, and `start` and `end` in seconds from the stream's start.
    It comes no later than its audio.
    """


@dataclass(frozen=True)
class Runtime:
    """What a replica gives the models that it hosts."""

    stage: StageName
    threads: int
    metrics: Metrics = field(default_factory=NoMetrics)
    gpus: float = 0  # that the replica reserved
    gpu_memory: float = 1  # the share of each that one model may fill
    activity: Activity = field(default_factory=Activity, compare=False)


@dataclass(frozen=True)
class Hearing:
    """How a model wants its audio."""

    sample_rate: int
    window_seconds: float
    languages: Mapping[str, str]  # code to English name
    translates: bool = False
    times_words: bool = False


@dataclass(frozen=True)
class Senses:
    """How a chat model that takes audio and pictures itself wants them."""

    context: int  # tokens
    audio_tokens_per_second: float
    unit: int  # a token covers a square of this many pixels a side,
    frames_per_token: int  # through this many frames
    image_pixels: tuple[int, int]  # least and most
    video_pixels: tuple[int, int]  # of one frame
    video_fps: float
    video_frames: int
    pixels_per_token: int | None = None  # for a model that scales pictures itself


@dataclass(frozen=True)
class Sample:
    """A recording of a voice, as the file that it came in, and what it says."""

    clip: bytes = field(repr=False)
    text: str = field(default="", repr=False)


@dataclass(frozen=True)
class Cloning:
    """A model whose every voice is a sample."""

    samples: Mapping[str, Sample]  # of its own voices
    reads_text: bool  # it wants to know what a sample says


@dataclass(frozen=True)
class ModelSpec:
    """All that the gateway knows of a model. It needs no weights."""

    name: str
    routes: Mapping[Task, tuple[StageName, ...]]
    hearing: Hearing | None = None
    voices: tuple[str, ...] = ()  # the first is the default
    paces: bool = False  # its talker follows `speed`, and times its words
    tools: bool = False
    senses: Senses | None = None
    cloning: Cloning | None = None
    aliases: tuple[str, ...] = ()

    @property
    def stages(self) -> tuple[StageName, ...]:
        return tuple(s for s in STAGES if any(s in route for route in self.routes.values()))
