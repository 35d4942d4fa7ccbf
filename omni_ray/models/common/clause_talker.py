"""The base of talkers that predict a whole clause at once, with a duration for each phoneme."""

from abc import abstractmethod
from collections.abc import AsyncIterator
from dataclasses import dataclass

import numpy as np

from omni_ray.messages import Stream, TalkerChunk, TalkerOptions, TextInput
from omni_ray.payload import Array, Message
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Talker
from omni_ray.text.clauses import clauses


class ClauseTalkerResume(Message):
    clauses_done: int  # of the text, counting those with nothing to say
    frames_done: int


@dataclass(frozen=True)
class ClauseJob:
    options: TalkerOptions
    seed: int
    text: str
    number: int
    offset: int  # the frames of the clauses before it

    def resume_after(self, frames: int) -> ClauseTalkerResume:
        """The `resume` of this clause's chunk, if it has so many frames."""
        return ClauseTalkerResume(clauses_done=self.number + 1, frames_done=self.offset + frames)


class ClauseTalker(Talker[TextInput]):
    """Cuts the text into clauses, and sends the vocoder one chunk for each."""

    input_type = TextInput

    def __init__(self, runtime: Runtime) -> None:
        self._batcher = Batcher[ClauseJob, TalkerChunk | None](
            lambda jobs: [self._predict(job) for job in jobs], runtime
        )

    async def talk(
        self, call: Call, options: TalkerOptions, inputs: AsyncIterator[TextInput]
    ) -> Stream[TalkerChunk]:
        resume = call.resume_state(ClauseTalkerResume)
        clauses_done, offset = (resume.clauses_done, resume.frames_done) if resume else (0, 0)
        playback = PlaybackClock()
        async for number, text in numbered(clauses(inputs), 0):
            if number < clauses_done:
                continue
            job = ClauseJob(options, call.seed, text, number, offset)
            if chunk := await self._batcher.submit(job, due=playback.due):
                offset = ClauseTalkerResume.of(chunk["resume"]).frames_done
                playback.add_audio((offset - job.offset) * self._frame_seconds(options.voice))
                yield chunk

    def check_health(self) -> None:
        self._batcher.check_health()

    def _warm_up(self, voice: str) -> None:
        self._batcher.warm_up(ClauseJob(TalkerOptions(voice=voice), 0, "1, 2, 3.", 0, 0))

    @abstractmethod
    def _predict(self, job: ClauseJob) -> TalkerChunk | None:
        """The clause's chunk, or None if it has nothing to say. It runs on the batcher's thread."""

    @abstractmethod
    def _frame_seconds(self, voice: str) -> float:
        """How much audio one frame becomes."""


def frame_edges(durations: Array, speed: float) -> Array:
    """The frame at which each phoneme starts, and then the one at which the last ends.

    Scaling the running total keeps the speed exact; the models would round each duration.
    """
    edges: Array = np.round(np.cumsum([0, *durations]) / speed).astype(int)
    return edges
