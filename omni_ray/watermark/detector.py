"""Looks for the mark in a file."""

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
    place = Placement(torch.device("cpu"), torch.float32)
    detector, marked, votes = load("detector", path, place), 0, torch.zeros(BITS)
    with closing(Recording(SAMPLE_RATE)) as recording:
        for _ in decode(file, recording, math.inf):
            pass
        for start in range(0, recording.samples, WINDOW):
            audio = place.floats(recording.read(start, WINDOW))
            chances, bits = detector(audio[None, None])
            marked += int((chances[0, 1] > 0.5).sum())
            votes += bits[0].logit(1e-6) * len(audio)
    return marked / max(recording.samples, 1), int("".join(str(int(v > 0)) for v in votes), 2)
