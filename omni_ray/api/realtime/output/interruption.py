"""Follows the answers that are playing, and keeps those that a doubtful barge-in has cut."""

from collections.abc import Sequence
from dataclasses import dataclass

from omni_ray.api.realtime.conversation.items import Item
from omni_ray.api.realtime.input.overlap_verdict import PlayingAnswer
from omni_ray.api.realtime.input.user_turn import Turn
from omni_ray.api.realtime.output.playhead import Playhead
from omni_ray.api.realtime.output.response import Response

# Around the playhead: the words that may be echoing, and the question that "yes" may answer.
ECHO_SECONDS, QUESTION_SECONDS, LOOK_AHEAD_SECONDS = 5, 3, 0.7
ENDING_SECONDS = 0.3  # a reply that begins this near to the answer's end comes after it
QUESTION_MARKS = "?？؟"


@dataclass(frozen=True)
class Interruption:
    """The answers that `turn` cut. Their jobs pause at their next audio, as speculative ones do."""

    turn: Turn
    answer: PlayingAnswer
    responses: list[Response]


class InterruptionTracker:
    def __init__(self, playhead: Playhead) -> None:
        self.pending: Interruption | None = None  # until its turn is known to be real or not
        self._playhead = playhead
        self._ended: list[Response] = []  # whose audio is still playing

    @property
    def suspended(self) -> list[Response]:
        return self.pending.responses if self.pending else []

    def on_ended(self, response: Response) -> None:
        self._ended = [*self._audible([]), response]

    def on_delete(self, item: Item) -> None:
        self._ended = [response for response in self._ended if item not in response.output]
        for response in self.suspended:
            if item in response.output:  # LiveKit's way to say that none of it had played
                response.audio.cut(0)

    def playing_answer(self, running: Sequence[Response]) -> PlayingAnswer | None:
        """The answer that has the floor: it plays, waits for its next audio, or may yet resume."""
        if not (audible := self._audible(running)):
            return self.pending.answer if self.pending else None
        part = audible[0].audio
        left = self._playhead.unplayed(part)
        played = part.seconds - left
        text = part.text_at(played + LOOK_AHEAD_SECONDS)

        def last(seconds: float) -> str:
            return text[len(part.text_at(played - seconds)) :] if played > seconds else text

        has_asked = not set(QUESTION_MARKS).isdisjoint(last(QUESTION_SECONDS))
        is_ending = part.complete and left < ENDING_SECONDS and len(audible) == 1
        return PlayingAnswer(last(ECHO_SECONDS), has_asked or is_ending)

    def suspend(self, turn: Turn | None, running: Sequence[Response]) -> None:
        """Call before a barge-in cancels. If `turn` is in doubt, the answers are kept."""
        audible = [one for one in self._audible(running) if not one.request.out_of_band]
        responses, answer = self.suspended or audible, self.playing_answer(running)
        self.pending = None
        if turn and turn.is_in_doubt and answer and responses:
            self.pending = Interruption(turn, answer, responses)

    def _audible(self, running: Sequence[Response]) -> list[Response]:
        """The responses that have begun to play and have not finished, in order."""
        self._ended = [one for one in self._ended if self._playhead.unplayed(one.audio)]
        return self._ended + [response for response in running if response.audio.seconds]
