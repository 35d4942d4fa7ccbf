"""A transcription session in this process, on a simulated clock: audio time, plus compute."""

import base64
import json
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from omni_ray.api.realtime.input.turns import VadTurnDetector
from omni_ray.api.realtime.jobs import AnyJob, TranscribeRequest, start_job
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.wire import read_event
from omni_ray.api.service import Service
from omni_ray.media.raw import RATES, RawFormat, pack
from omni_ray.media.resample import resampled
from omni_ray.media.vad import SAMPLE_RATE, StreamingVad
from omni_ray.messages import Chunk
from omni_ray.payload import Array
from omni_ray.pipeline import Job
from omni_ray.pipeline.call_turn import TurnContext

STEP = 0.02  # seconds of audio in each append
SHORTEST_JOB = 0.15  # seconds: a draft that is dropped sooner is not computed at all


@dataclass(frozen=True)
class Result:
    chunks: list[Chunk]
    seconds: float  # of CPU


@dataclass
class Models:
    """Runs transcriptions on a pipeline that has one thread, each request only once."""

    service: Service
    known: dict[object, Result] = field(default_factory=dict)

    async def run(self, request: TranscribeRequest) -> Result:
        key = request.clip, repr(request.options), request.context
        if key not in self.known:
            began = time.process_time()
            chunks = [chunk async for chunk in await start_job(request, self.service, Job(seed=0))]
            self.known[key] = Result(chunks, time.process_time() - began)
        return self.known[key]


class LiveSession:
    """Its jobs take turns on one core. `events` has each server event, with the time it came."""

    def __init__(
        self, models: Models, audio_input: dict[str, Any], captions: bool, context: bool = True
    ) -> None:
        self.events: list[tuple[float, dict[str, Any]]] = []
        self.cpu_seconds = 0.0
        self._models, self._with_context = models, context
        self._now = 0.0
        self._started: dict[AnyJob, float] = {}
        args = models.service.args.model_copy(update={"captions": captions})
        service = replace(models.service, args=args)
        values = {"type": "transcription", "audio": {"input": audio_input}}
        self._settings = SessionSettings(service, values)
        self._session = Session(
            service,
            self._settings,
            lambda: VadTurnDetector(StreamingVad().probabilities),
            lambda: self._now,
        )

    async def say(self, audio: Array) -> None:
        """Send it in real time, with a second of silence, and wait for the transcripts."""
        form: RawFormat = self._settings.input.format.type
        rate, size = RATES[form], round(STEP * RATES[form])
        audio = np.pad(resampled(audio, SAMPLE_RATE, rate), (0, rate))
        for start in range(0, len(audio), size):
            piece = base64.b64encode(pack(audio[start : start + size], form)).decode()
            await self._step("input_audio_buffer.append", audio=piece)
        if not self._settings.input.turn_detection:
            await self._step("input_audio_buffer.commit")
        while self._session.jobs:
            await self._step()

    def of(self, ending: str) -> list[tuple[float, dict[str, Any]]]:
        return [(at, event) for at, event in self.events if event["type"].endswith(ending)]

    async def _step(self, kind: str = "", **fields: str) -> None:
        self._now += STEP
        session = self._session
        if kind:
            session.receive(read_event(json.dumps({"type": kind, **fields}).encode(), 32))
        self._started = {job: at for job, at in self._started.items() if job in session.jobs}
        if session.jobs and not self._started:
            self._started[session.jobs[0]] = self._now
        for job, started in self._started.items():
            if self._now >= started + SHORTEST_JOB:
                await self._finish_if_over(job, started)
        session.advance()
        while session.outbox:
            self.events.append((self._now, session.outbox.popleft()))

    async def _finish_if_over(self, job: AnyJob, started: float) -> None:
        request = job.request
        assert isinstance(request, TranscribeRequest)
        if not self._with_context:
            request = replace(request, context=TurnContext())
        result = await self._models.run(request)
        if self._now >= started + result.seconds:
            job.chunks, job.done = list(result.chunks), True
            self.cpu_seconds += result.seconds
