"""Detects AudioSeal's watermark in an audio file."""

import math
from contextlib import closing
from pathlib import Path
from typing import IO

import torch

from omni_ray.media.decode import decode
from omni_ray.media.recording import Recording
from omni_ray.runtime.device import Placement
from omni_ray.watermark import BITS, SAMPLE_RATE
from omni_ray.watermark.weights import load

WINDOW = 30 * SAMPLE_RATE  # so that memory does not grow with the file


@torch.inference_mode()
def detect(path: Path, file: IO[bytes]) -> tuple[float, int]:
    """The share of the samples that are watermarked, and the message that they carry."""
    placement = Placement(torch.device("cpu"), torch.float32)
    detector = load("detector", path, placement)
    marked, votes = 0, torch.zeros(BITS)
    with closing(Recording(SAMPLE_RATE)) as recording:
        for _ in decode(file, recording, math.inf):
            pass
        for start in range(0, recording.samples, WINDOW):
            audio = placement.floats(recording.read(start, WINDOW))
            probs, bits = detector(audio[None, None])
            marked += int((probs[0, 1] > 0.5).sum())
            votes += bits[0].logit(1e-6) * len(audio)
    digits = "".join("1" if vote > 0 else "0" for vote in votes)
    return marked / max(recording.samples, 1), int(digits, 2)
