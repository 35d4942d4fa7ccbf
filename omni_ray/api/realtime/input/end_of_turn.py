"""`semantic_vad`: how long a pause must last to end the turn, given what was said before it."""

import math
from functools import cached_property

from omni_ray.api.realtime.conversation.items import InputAudioPart
from omni_ray.api.realtime.input import end_of_turn_odds as odds
from omni_ray.api.realtime.input.end_of_turn_words import Opening, opening
from omni_ray.api.realtime.input.turns import PAUSE
from omni_ray.api.realtime.jobs import AnyJob, TurnEndJob, TurnEndRequest
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.schemas.session import TurnDetection
from omni_ray.media import smart_turn
from omni_ray.media.raw import unpack
from omni_ray.media.vad import FRAME, SAMPLE_RATE
from omni_ray.text.backchannels import sort_remark

# By eagerness: OpenAI's longest wait, and what it adds to the log odds.
EAGERNESS = {"low": (8000, -1.0), "medium": (4000, 0.0), "high": (2000, 1.0)}
# The least log odds of each grade. Below the last, a turn is plainly unfinished.
CLEAR, LIKELY, DOUBTFUL, UNLIKELY = 2.3, 0.0, -1.5, -6.0
OPENING_ODDS = {Opening.NONE: 0.0, Opening.MAYBE: -4.5, Opening.SURELY: -math.inf}
NO_WORDS_ODDS = -1.0  # a transcript often leaves out "um"
LEVEL_SECONDS = 4  # of speech, against whose level its end is measured
TAIL_CHARACTERS = 400  # of a text, which hold its last sentence


def longest_silence_ms(detection: TurnDetection) -> int:
    """The silence that ends a turn whatever was said."""
    return _eagerness(detection)[0]


class EndOfTurn:
    """Weighs one pause. `draft` is the turn so far, whose transcription the session runs."""

    def __init__(self, state: SessionState, draft: InputAudioPart) -> None:
        self._draft = draft
        answers = (item for item in reversed(state.history.items) if item.role == "assistant")
        self._question = next((item.current_text for item in answers), "")[-TAIL_CHARACTERS:]
        self._detector: TurnEndJob | None = None
        if state.service.args.turn_detector:
            self._detector = TurnEndJob(TurnEndRequest(draft.clip[-2 * smart_turn.WINDOW :]))

    @property
    def jobs(self) -> list[AnyJob]:
        """What it needs run, besides the draft's transcription."""
        return [self._detector] if self._detector else []

    def silence_ms(self, detection: TurnDetection) -> int | None:
        """How long this pause must last to end the turn, or None while evidence is pending."""
        if self._draft.pending or not all(job.done for job in self.jobs):
            return None
        (longest, shift), usual = _eagerness(detection), detection.silence_duration_ms
        if self._log_odds is None:
            return min(usual, longest)
        waits = {
            CLEAR: usual // 2,
            LIKELY: usual,
            DOUBTFUL: max(usual, longest * 3 // 10),
            UNLIKELY: max(usual, longest // 2),
        }
        reached = (wait for least, wait in waits.items() if self._log_odds + shift >= least)
        return min(next(reached, longest), longest)

    @cached_property
    def _log_odds(self) -> float | None:
        """That the speaker has finished. None if there is no transcript to go by."""
        job, text = self._draft.transcription, self._draft.current_text[-TAIL_CHARACTERS:]
        if not job or job.error:
            return None
        if not any(map(str.isalnum, text)):
            return NO_WORDS_ODDS
        last = next(chunk for chunk in reversed(job.chunks) if chunk.text.strip())
        speech = unpack(self._draft.clip[: -2 * PAUSE * FRAME][-2 * LEVEL_SECONDS * SAMPLE_RATE :])
        verdicts = self._detector.chunks if self._detector else []  # none if it failed
        language = last.language or "en"
        left_open = opening(text, language, self._question)
        total = (
            odds.ending_odds(text, last.ending)
            + odds.trailing_off_odds(speech)
            + OPENING_ODDS[left_open]
            + sum(odds.detector_odds(verdict.probability) for verdict in verdicts)
        )
        # A bare "yes" to a question is whole, though one word gives the other cues little to go on.
        remark = sort_remark(text, language)
        says_yes = "?" in self._question and remark.agrees and not remark.words
        return max(total, LIKELY) if says_yes and left_open is Opening.NONE else total


def _eagerness(detection: TurnDetection) -> tuple[int, float]:
    return EAGERNESS.get(detection.eagerness or "auto", EAGERNESS["medium"])
