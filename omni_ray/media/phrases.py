"""Reads phrases and pauses from the VAD's probabilities. Positions are in its frames."""

import numpy as np

from omni_ray.media import vad
from omni_ray.payload import Array

FRAME_SECONDS = vad.FRAME / vad.SAMPLE_RATE
VOICED = 0.5  # a probability
UTTERANCE_PAUSE = 8  # what the VAD shows of a pause of 0.4 s
FrameSpan = tuple[int, int]


def runs(flags: Array) -> list[FrameSpan]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def joined(spans: list[FrameSpan], pause: int) -> list[FrameSpan]:
    """The spans, of which those less than `pause` apart become one."""
    longer: list[FrameSpan] = []
    for start, end in spans:
        if longer and start - longer[-1][1] < pause:
            start = longer.pop()[0]
        longer.append((start, end))
    return longer


def utterances(speech: Array) -> list[FrameSpan]:
    """The stretches of speech between which a speaker or a language may change."""
    return joined(runs(speech > VOICED), UTTERANCE_PAUSE)


def voiced_seconds(speech: Array) -> float:
    return np.count_nonzero(speech > VOICED) * FRAME_SECONDS


def clarity(speech: Array, frames: int = 5) -> float:
    """The probability that so many frames reach. A syllable's is near 1; a bark's seldom is."""
    return float(np.sort(speech)[-frames]) if len(speech) >= frames else 0.0
