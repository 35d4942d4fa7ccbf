"""Sampled padding: chooses which of a window's 1,500 frames the encoder computes.

Whisper was trained with every clip padded to 30 s, and mishears without the padding. But frames
of padding differ only in their position, so a sample can stand for them all: in attention, each
counts as many times as the frames that it stands for.

A few of them are attention sinks (see sinks.py), and are sampled apart from the rest. A sample
that missed them, or counted one many times, would make the decoder invent words.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from omni_ray.payload import Array

FRAMES, FRAME_SAMPLES = 1500, 320
# The frames beside the speech, and the window's last ones, are unlike the rest: all are computed.
MARGIN, TAIL = 12, 10
# The most frames that stand for the sinks, and for the rest of the padding.
SINK_SAMPLE, SAMPLE = 32, 100
# The torch engine pads the computed frames to one of these. GPU attention wants multiples of 16.
FRAME_BUCKETS = (256, 384, 512, 768, 1024, 1280, 1504)


@dataclass(frozen=True)
class FrameLayout:
    """The frames to compute."""

    convolved: int  # frames that go through the convolutions
    sources: Array  # for each computed frame, which of those it starts from,
    positions: Array  # its position,
    bias: Array  # and the log of how many frames it stands for


def layout(samples: int, sampled: bool, sinks: Sequence[int] = ()) -> FrameLayout:
    kept = math.ceil(samples / FRAME_SAMPLES) + MARGIN
    counts = np.ones(FRAMES, np.float32)  # how many frames each stands for
    if sampled:
        padding = np.arange(kept, FRAMES - TAIL)
        is_sink = np.isin(padding, sinks)
        counts[padding[is_sink]] = _sample(is_sink.sum(), SINK_SAMPLE, power=1)
        # Attention falls off with the distance from the speech, so the sample thins out.
        counts[padding[~is_sink]] = _sample((~is_sink).sum(), SAMPLE, power=2)
    positions = np.flatnonzero(counts)
    # The convolutions give all padding one value, except in the frame at the edge.
    convolved = min(kept, FRAMES)
    sources = np.append(np.minimum(positions[:-1], convolved - 2), convolved - 1)
    return FrameLayout(convolved, sources, positions, np.log(counts[positions]))


def _sample(frames: int, most: int, power: int) -> Array:
    """Splits frames into runs. A run's middle frame gets its length, and the others get zero.

    The runs are even if `power` is 1, and grow steadily from one frame if it is 2.
    """
    runs = min(frames, most)
    spare = np.linspace(0, 1, runs + 1) ** power * (frames - runs)
    edges = np.arange(runs + 1) + spare.round().astype(int)
    counts = np.zeros(frames, np.float32)
    counts[(edges[:-1] + edges[1:]) // 2] = np.diff(edges)
    return counts
