"""One request's way through the stages."""

import asyncio
import secrets
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from omni_ray.conditioning import Conditioning
from omni_ray.errors import InvalidRequest, OmniError
from omni_ray.link import Link, Source, Target
from omni_ray.metrics import Metrics, NoMetrics
from omni_ray.payload import Payload
from omni_ray.stages import ROLES, Chunks, ModelSpec, Sample, StageName, Task
from omni_ray.streams import merge, stream_of
from omni_ray.transport import StageClient

HEALTH_SECONDS = 5
Options = Mapping[str, Any]


@dataclass
class Span:
    """One stage call, on the monotonic clock: its first input, first output and end."""

    stage: str
    task: str
    start: float
    first: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Job:
    """What all the stage calls of one request share."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    seed: int = field(default_factory=lambda: secrets.randbits(63))
    turn: int = 0
    spans: list[Span] = field(default_factory=list, compare=False)  # filled as it runs


@dataclass(frozen=True)
class Voice:
    name: str
    speed: float = 1.0
    words: bool = False  # whether to time each word
    sample: Sample | None = None  # for a model that clones
    instructions: str = ""  # how to speak


class Pipeline:
    def __init__(
        self,
        specs: Sequence[ModelSpec],
        stages: Mapping[StageName, StageClient],
        patience: float = 120,
        metrics: Metrics | None = None,
    ) -> None:
        self.specs = tuple(specs)
        self.stages = stages
        self._patience = patience
        self._metrics = metrics or NoMetrics()
        self._quarantines = {stage: asyncio.Lock() for stage in stages}

    def spec(self, task: Task, param: str = "model") -> ModelSpec:
        """The model that does this task. If there is none, the request's `param` is at fault."""
        for spec in self.specs:
            if task in spec.routes:
                return spec
        raise InvalidRequest(
            f"this server cannot {task}: its config has no `{ROLES[task]}` model", param
        )

    def transcribe(self, job: Job, windows: Source, options: Options) -> Chunks:
        """Windows have `audio`, `sample_rate` and a `start` in seconds."""
        return self._route("transcribe", job, windows, {"encoder": {}, "thinker": options})

    def speak(self, job: Job, text: Source, voice: Voice, live: bool = False) -> Chunks:
        """`live` says that the text is still being written."""
        stages: dict[StageName, Options] = {"thinker": {}, **_speaking(voice, live)}
        return self._route("speak", job, text, stages, self._conditioning(job, voice))

    def chat(
        self, job: Job, options: Options, voice: Voice | None = None, media: Sequence[Options] = ()
    ) -> Chunks:
        """The thinker's chunks. With a voice, the vocoder's come between them.

        `media` are for a model with senses, in the order that its conversation has them.
        """
        own_voice = voice is not None and "talker" in self.spec("chat").routes["chat"]
        stages: dict[StageName, Options] = {"encoder": {}} if media else {}
        stages["thinker"] = {**options, "spoken": own_voice or None}
        conditioning = self._conditioning(job, voice) if voice and own_voice else None
        reply = self._route("chat", job, stream_of(media), stages, conditioning)
        if voice is None:
            return reply
        # Unbounded, so that text never waits for speech. The model's context bounds it.
        unspoken: asyncio.Queue[Payload | None] = asyncio.Queue()

        async def written() -> Chunks:
            async with aclosing(reply):
                # Once text has gone out, it is too late for an error status.
                for stage in self.spec("speak").routes["speak"]:
                    await self.stages[stage].check()
                async for chunk in reply:
                    if own_voice:
                        unspoken.put_nowait(Payload(chunk, text=None, tokens=None, tool_calls=None))
                    elif text := chunk.need("text", str):
                        unspoken.put_nowait(Payload(text=text))
                    yield chunk
            unspoken.put_nowait(None)

        async def to_speak() -> Chunks:
            while chunk := await unspoken.get():
                yield chunk

        if own_voice:
            speech = self._route("chat", job, to_speak(), _speaking(voice), conditioning)
            return merge(written(), speech)
        return merge(written(), self.speak(job, to_speak(), voice, live=True))

    async def health(self) -> dict[StageName, dict[str, Any]]:
        reports = await asyncio.gather(*map(_check, self.stages.values()))
        return dict(zip(self.stages, reports, strict=True))

    def _conditioning(self, job: Job, voice: Voice) -> Conditioning | None:
        if not (sample := voice.sample):
            return None
        clip = [{"clip": sample.clip}]
        return Conditioning(lambda: self._route("speak", job, stream_of(clip), {"encoder": {}}))

    def _route(
        self,
        task: Task,
        job: Job,
        source: Source,
        options: Mapping[StageName, Options],
        conditioning: Conditioning | None = None,
    ) -> Chunks:
        """Through those stages of the task's route that have options here."""
        stream: Any = source
        for stage in (stage for stage in self.spec(task).routes[task] if stage in options):
            request = Payload(options[stage], task=task, seed=job.seed, turn=job.turn)
            target = Target(
                stage,
                self.stages[stage],
                job.id,
                request,
                self._patience,
                self._quarantines[stage],
                self._metrics,
            )
            if conditioning and stage != "encoder":
                stream = conditioning.before(stream, stage)
            stream = chunks = _timed(Link(target, stream), stage, task, job)
        return chunks


async def _timed(link: Link, stage: StageName, task: Task, job: Job) -> Chunks:
    span = Span(stage, task, 0)

    def begin() -> None:
        span.start = time.monotonic()
        job.spans.append(span)

    try:
        async with aclosing(link.chunks(begin)) as chunks:
            async for chunk in chunks:
                span.first = span.first or time.monotonic()
                yield chunk
    finally:
        span.end = time.monotonic()


def _speaking(voice: Voice, live: bool = False) -> dict[StageName, Options]:
    talker = {"voice": voice.name, "speed": voice.speed, "words": voice.words}
    if voice.sample:
        talker |= {"ref_text": voice.sample.text, "instructions": voice.instructions, "live": live}
    return {"talker": talker, "vocoder": {"voice": voice.name}}


async def _check(stage: StageClient) -> dict[str, Any]:
    try:
        async with asyncio.timeout(HEALTH_SECONDS):
            return {"status": "ok", **await stage.health()}
    except TimeoutError:
        return {"status": "unavailable", "reason": f"no replica answered in {HEALTH_SECONDS} s"}
    except OmniError as error:
        return {"status": "unavailable", "reason": error.message}
