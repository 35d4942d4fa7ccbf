"""One request's way through the stages."""

import asyncio
import secrets
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from omni_ray.audible import audible_reading, audible_reply
from omni_ray.conditioning import Conditioning
from omni_ray.errors import InvalidRequest, OmniError
from omni_ray.link import Link, Source, Target
from omni_ray.metrics import Metrics, NoMetrics
from omni_ray.payload import Payload
from omni_ray.stages import ROLES, Chunks, ModelSpec, Sample, StageName, Task
from omni_ray.streams import merge, stream_of, until_none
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
        conditioning = self._conditioning(job, voice)

        def speak(text: Source) -> Chunks:
            return self._route("speak", job, text, stages, conditioning)

        return (
            audible_reading(text, speak)
            if "thinker" in self.spec("speak").routes["speak"]
            else speak(text)
        )

    def chat(
        self, job: Job, options: Options, voice: Voice | None = None, media: Sequence[Options] = ()
    ) -> Chunks:
        """The thinker's chunks. With a voice, the vocoder's come between them.

        `media` are for a model with senses, in the order that its conversation has them.
        """
        stages: dict[StageName, Options] = {"encoder": {}} if media else {}
        stages["thinker"] = options
        if voice and "talker" in self.spec("chat").routes["chat"]:
            return audible_reply(self._in_own_voice("chat", job, stream_of(media), stages, voice))
        reply = self._route("chat", job, stream_of(media), stages)
        if not voice:
            return reply

        def text_of(chunk: Payload) -> Payload | None:
            return Payload(text=text) if (text := chunk.need("text", str)) else None

        return self._spoken(reply, text_of, lambda text: self.speak(job, text, voice, live=True))

    def converse(self, job: Job, units: Source, options: Options, voice: Voice | None) -> Chunks:
        """A duplex model's chunks, as `stages` describes them, for as long as units come."""
        stages: dict[StageName, Options] = {"encoder": {}, "thinker": options}
        if voice:
            return self._in_own_voice("duplex", job, units, stages, voice)
        return self._route("duplex", job, units, stages)

    async def health(self) -> dict[StageName, dict[str, Any]]:
        reports = await asyncio.gather(*map(_check, self.stages.values()))
        return dict(zip(self.stages, reports, strict=True))

    def _in_own_voice(
        self, task: Task, job: Job, source: Source, stages: dict[StageName, Options], voice: Voice
    ) -> Chunks:
        def for_talker(chunk: Payload) -> Payload | None:
            listens = task == "duplex" and "reply" not in chunk
            return None if listens else Payload(chunk, text=None, tokens=None, tool_calls=None)

        conditioning = self._conditioning(job, voice)
        stages["thinker"] = {**stages["thinker"], "spoken": True}
        return self._spoken(
            self._route(task, job, source, stages, conditioning),
            for_talker,
            lambda chunks: self._route(task, job, chunks, _speaking(voice), conditioning),
        )

    def _spoken(
        self,
        reply: Chunks,
        for_talker: Callable[[Payload], Payload | None],
        speak: Callable[[Chunks], Chunks],
    ) -> Chunks:
        # Unbounded, so that text never waits for speech. A reply's length bounds it.
        unspoken: asyncio.Queue[Payload | None] = asyncio.Queue()

        async def written() -> Chunks:
            async with aclosing(reply):
                # Once text has gone out, it is too late for an error status.
                for stage in self.spec("speak").routes["speak"]:
                    await self.stages[stage].check()
                async for chunk in reply:
                    if part := for_talker(chunk):
                        unspoken.put_nowait(part)
                    yield chunk
            unspoken.put_nowait(None)

        return merge(written(), speak(until_none(unspoken)))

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
