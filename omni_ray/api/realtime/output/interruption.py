"""Spoken answers from their first audio to their last, and those that a barge-in cut short."""

from omni_ray.api.realtime.input.overlap import PlayingAnswer
from omni_ray.api.realtime.input.user_turn import Turn
from omni_ray.api.realtime.jobs import ResponseJob
from omni_ray.api.realtime.output.playhead import Playhead
from omni_ray.api.realtime.output.response import Response

# Around the playhead: the words that may be echoing, or be the question that "yes" answers.
LOOK_BACK_SECONDS, LOOK_AHEAD_SECONDS = 3, 0.7
ENDING_SECONDS = 0.3  # a reply that begins this near to the answer's end comes after it
QUESTION_MARKS = "?？؟"


def playing_answer(response: Response, playhead: Playhead) -> PlayingAnswer:
    part = response.audio
    left = playhead.unplayed(part)
    played = part.seconds - left
    earlier = part.text_at(played - LOOK_BACK_SECONDS) if played > LOOK_BACK_SECONDS else ""
    recent = part.text_at(played + LOOK_AHEAD_SECONDS)[len(earlier) :]
    has_asked = any(mark in recent for mark in QUESTION_MARKS)
    return PlayingAnswer(recent, has_asked or (part.complete and left < ENDING_SECONDS))


class Interruption:
    """The answers that `turn` cut. They go on if its transcript shows a noise or a backchannel."""

    def __init__(self, turn: Turn, answer: PlayingAnswer, responses: list[Response]) -> None:
        self.turn = turn
        self.answer = answer
        self.responses = responses

    @property
    def jobs(self) -> list[ResponseJob]:
        """Those that were still running. Each pauses at its next audio, as a speculative one does."""
        return [response.job for response in self.responses if response.job]
