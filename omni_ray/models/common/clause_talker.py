"""The base of talkers that predict a whole clause at once, with a duration for each phoneme."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from omni_ray.errors import InvalidRequest
from omni_ray.messages import Stream, TalkerChunk, TalkerOptions, TextInput
from omni_ray.payload import Array, Message
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Talker
from omni_ray.text.pauses import NO_PAUSE
from omni_ray.text.reading import Clause, TextReader, read_clauses
from omni_ray.text.spoken import warm_up
from omni_ray.text.words import Reading, Word, is_foreign

# Characters at the start of a text, in a script that is not the voice's.
FOREIGN_PHRASE, FOREIGN_QUOTE = 40, 1000


class ClauseTalkerResume(Message):
    clauses_done: int  # of the text, counting those that the voice could not say
    frames_done: int
    own_pause: float = 0.0  # seconds; the voice's own silence between this clause and the next


START = ClauseTalkerResume(clauses_done=0, frames_done=0)


@dataclass(frozen=True)
class ClauseJob:
    options: TalkerOptions
    seed: int
    words: Sequence[Word]
    number: int
    offset: int  # the frames of the clauses and pauses before it

    def resume_after(self, frames: int, own_pause: float = 0) -> ClauseTalkerResume:
        """The `resume` of this clause's chunk, if it has so many frames."""
        return ClauseTalkerResume(
            clauses_done=self.number + 1, frames_done=self.offset + frames, own_pause=own_pause
        )


class ClauseTalker(Talker[TextInput]):
    """Cuts the text into clauses, and sends the vocoder one chunk for each.

    A pause is a gap between two chunks' frames, which the vocoder fills with silence.
    """

    input_type = TextInput

    def __init__(self, runtime: Runtime) -> None:
        self._batcher = Batcher[ClauseJob, TalkerChunk | None](
            lambda jobs: [self._predict(job) for job in jobs], runtime
        )

    async def talk(
        self, call: Call, options: TalkerOptions, inputs: AsyncIterator[TextInput]
    ) -> Stream[TalkerChunk]:
        done = call.resume_state(ClauseTalkerResume) or START
        reading = await Reading.of(options, self._locale(options.voice))
        frame_seconds, playback = self._frame_seconds(options.voice), PlaybackClock()
        clauses: AsyncIterator[Clause] = read_clauses(inputs, reading)
        if not options.live:  # it is too late to refuse an LLM's reply
            clauses = _in_own_script(clauses, options.voice, reading.locale)
        pause = NO_PAUSE  # it gathers over clauses that the voice cannot say
        async for number, clause in numbered(clauses, 0):
            if number < done.clauses_done:
                continue
            pause = pause.then(clause.pause)
            wanted = pause.seconds if pause.explicit or done.frames_done else 0
            silence = max(round((wanted / options.speed - done.own_pause) / frame_seconds), 0)
            job = ClauseJob(options, call.seed, clause.words, number, done.frames_done + silence)
            if not clause.words:
                yield replace(self._empty_chunk(job), resume=job.resume_after(0))
            elif chunk := await self._batcher.submit(job, due=playback.due):
                started, done = done, ClauseTalkerResume.of(chunk["resume"])
                playback.add_audio((done.frames_done - started.frames_done) * frame_seconds)
                pause = NO_PAUSE
                yield chunk

    def check_health(self) -> None:
        self._batcher.check_health()

    def _warm_up(self, voice: str) -> None:
        warm_up(locale := self._locale(voice))
        clauses = TextReader(Reading(locale)).feed("1, 2, 3.", final=True)
        words = [word for clause in clauses for word in clause.words]
        self._batcher.warm_up(ClauseJob(TalkerOptions(voice=voice), 0, words, 0, 0))

    @abstractmethod
    def _predict(self, job: ClauseJob) -> TalkerChunk | None:
        """The clause's chunk, or None if it has nothing to say. It runs on the batcher's thread."""

    @abstractmethod
    def _empty_chunk(self, job: ClauseJob) -> TalkerChunk:
        """A chunk with no frames, to end a break that no word follows."""

    @abstractmethod
    def _locale(self, voice: str) -> str:
        """Such as "en_GB"."""

    @abstractmethod
    def _frame_seconds(self, voice: str) -> float:
        """How much audio one frame becomes."""


async def _in_own_script(
    clauses: AsyncIterator[Clause], voice: str, locale: str
) -> AsyncIterator[Clause]:
    """Refuses a text that is in another script.

    It may open with a phrase in one, or with a quotation that as much readable text follows.
    """
    opening, own, foreign, is_readable = [], 0, 0, False
    async for clause in clauses:
        opening.append(clause)
        size = sum(len(word.written) for word in clause.words)
        if is_foreign(clause.words, locale):
            foreign += size
        elif clause.words:
            own += size
            is_readable = foreign <= max(own, FOREIGN_PHRASE)
        if is_readable or foreign > FOREIGN_QUOTE:
            break
    if foreign and not is_readable:
        problem = f"'{voice}' cannot read the script that the text begins in"
        raise InvalidRequest(f"{problem}; choose a voice of the text's language", "voice")
    for clause in opening:
        yield clause
    async for clause in clauses:
        yield clause


def frame_edges(durations: Array, speed: float) -> Array:
    """The frame at which each phoneme starts, and then the one at which the last ends.

    Scaling the running total keeps the speed exact; the models would round each duration.
    """
    edges: Array = np.round(np.cumsum([0, *durations]) / speed).astype(int)
    return edges
