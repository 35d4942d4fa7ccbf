"""Detects AudioSeal's watermark in an audio file."""

from pathlib import Path
from typing import IO

import torch

from omni_ray.media.recording import Recording
from omni_ray.runtime.device import Placement
from omni_ray.watermark import BITS, SAMPLE_RATE
from omni_ray.watermark.audioseal.weights import load
from omni_ray.watermark.detection import THRESHOLD, WatermarkScore, decoded

WINDOW = 30 * SAMPLE_RATE  # so that memory does not grow with the file


class AudioSealDetector:
    sample_rate = SAMPLE_RATE
    short_threshold = THRESHOLD

    def __init__(self, path: Path) -> None:
        self._placement = Placement(torch.device("cpu"), torch.float32)
        self._model = load("detector", path, self._placement)

    @torch.inference_mode()
    def score(self, recording: Recording) -> WatermarkScore:
        """The share of the samples that are watermarked, and the message that they carry."""
        marked, votes = 0, torch.zeros(BITS)
        for start in range(0, recording.samples, WINDOW):
            audio = self._placement.floats(recording.read(start, WINDOW))
            probs, bits = self._model(audio[None, None])
            marked += int((probs[0, 1] > 0.5).sum())
            votes += bits[0].logit(1e-6) * len(audio)
        digits = "".join("1" if vote > 0 else "0" for vote in votes)
        return WatermarkScore(marked / max(recording.samples, 1), int(digits, 2))


def detect(path: Path, file: IO[bytes]) -> WatermarkScore:
    """Score one file with the detector at `path`."""
    with decoded(file, SAMPLE_RATE) as recording:
        return AudioSealDetector(path).score(recording)
