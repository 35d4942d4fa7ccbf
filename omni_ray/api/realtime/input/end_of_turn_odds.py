"""The log odds that a speaker has finished, as a sum of cues. At zero, a turn ends as usual.

The weights of `ending_odds` and `trailing_off_odds` are from a logistic regression on read
speech, with whisper-base. `benchmarks/turn_ends.py` measures them.
"""

import math

import numpy as np

from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.messages import TextEnding
from omni_ray.payload import Array
from omni_ray.text.scripts import starts_unspaced

CLOSERS = "\"'”\u2019»)」』 "
SENTENCE_MARKS = tuple(".?!。\uff1f\uff01؟।۔።")
PAUSE_MARKS = ("..", *"…,;:-—、\uff0c\uff1b\uff1a،")
BIAS, STOP_WEIGHT, MORE_WEIGHT = -3.6, 0.43, -0.87
WITH_SENTENCE_MARK, WITH_NO_MARK, WITH_MARK_WITHHELD, WITH_PAUSE_MARK = 0.25, -0.5, -2.0, -3.0
FLOOR = 0.003  # of a probability, so that no one cue is certain
# The last sound is 160 ms of 20 ms frames. A frame far below the loudest is not sound.
FRAME, LAST_FRAMES, RANGE_DB = SAMPLE_RATE // 50, 8, 20
ODDS_PER_DB, MOST_DB = 0.35, 6
DETECTOR_WEIGHT = 0.2


def ending_odds(text: str, ending: TextEnding | None) -> float:
    """From what the ASR model expected after the last word, or else from what it wrote there."""
    text = text.rstrip(CLOSERS)
    if text.endswith(PAUSE_MARKS):
        return WITH_PAUSE_MARK
    if not ending:
        return _written_odds(text)
    stop = ending.stop
    if starts_unspaced(text[-1:]):  # Whisper often writes whole sentences of these with no mark
        stop += 0.8 * (1 - ending.stop - ending.more)
    return BIAS + STOP_WEIGHT * _logit(stop) + MORE_WEIGHT * math.log(ending.more + FLOOR)


def trailing_off_odds(speech: Array) -> float:
    """A voice gets quieter at the end of a sentence, and keeps its level before a hesitation."""
    frames = speech[len(speech) % FRAME :].reshape(-1, FRAME)
    if not len(frames):
        return 0.0
    levels = 10 * np.log10(frames.var(axis=1) + 1e-10)
    levels = levels[levels > np.quantile(levels, 0.95) - RANGE_DB]
    return ODDS_PER_DB * min(float(levels.mean() - levels[-LAST_FRAMES:].mean()), MOST_DB)


def detector_odds(probability: float) -> float:
    """From the config's `turn_detector`."""
    return DETECTOR_WEIGHT * _logit(probability)


def _written_odds(text: str) -> float:
    if text.endswith(SENTENCE_MARKS):
        return WITH_SENTENCE_MARK
    # A model that writes capitals also writes full stops, so it has chosen to leave this one out.
    is_mixed_case = text[-1:].islower() and not text.islower()
    return WITH_MARK_WITHHELD if is_mixed_case else WITH_NO_MARK


def _logit(probability: float) -> float:
    return math.log((probability + FLOOR) / (1 - probability + FLOOR))
