"""Sampled padding: chooses which of a window's 1,500 frames the encoder computes.

Whisper was trained with every clip padded to 30 s, and mishears without the padding. But frames
of padding differ only in their position, so a sample can stand for them all: in attention, each
counts as many times as the frames that it stands for.
"""

import math
from dataclasses import dataclass

import numpy as np

from omni_ray.payload import Array

FRAMES, FRAME_SAMPLES = 1500, 320
# The frames beside the speech, and the window's last ones, are unlike the rest.
MARGIN, SAMPLE, TAIL = 12, 100, 4
# The torch engine pads the computed frames to one of these. GPU attention wants multiples of 16.
FRAME_BUCKETS = (256, 512, 768, 1024, 1280, 1504)


@dataclass(frozen=True)
class FrameLayout:
    """The frames to compute."""

    convolved: int  # frames that go through the convolutions
    sources: Array  # for each computed frame, which of those it starts from,
    positions: Array  # its position,
    bias: Array  # and the log of how many frames it stands for


def layout(samples: int, sampled: bool) -> FrameLayout:
    kept = math.ceil(samples / FRAME_SAMPLES) + MARGIN
    positions, bias = np.arange(FRAMES), np.zeros(FRAMES, np.float32)
    if sampled and (stride := (FRAMES - TAIL - kept) / SAMPLE) > 1:
        sample = (kept + (np.arange(SAMPLE) + 0.5) * stride).astype(int)
        positions = np.concatenate([positions[:kept], sample, positions[-TAIL:]])
        bias = bias[: len(positions)]
        bias[kept:-TAIL] = np.log(stride)
    # The convolutions give all padding one value, except in the frame at the edge.
    convolved = min(kept, FRAMES)
    sources = np.append(np.minimum(positions[:-1], convolved - 2), convolved - 1)
    return FrameLayout(convolved, sources, positions, bias)
