"""Detects Perth's watermark in a recording."""

import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate

from omni_ray.media.recording import Recording
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement
from omni_ray.watermark.detection import WatermarkScore
from omni_ray.watermark.perth.network import BRANCHES, load_networks
from omni_ray.watermark.perth.spectrogram import BINS, SAMPLE_RATE, Spectrogram

WINDOW = 30 * SAMPLE_RATE  # so that memory does not grow with the file
SILENT_SHARE = 0.05  # of the loudest frame's mean level; only digital silence is below it


class PerthDetector:
    """Perth's decoder. It was trained to give 1 for marked audio, and 0 for other audio."""

    sample_rate = SAMPLE_RATE
    short_threshold = 0.9  # a second of unmarked speech can pass 0.5 by chance

    def __init__(self, path: Path) -> None:
        self._branches = load_networks(path, Placement(torch.device("cpu"), torch.float32)).decoder
        self._stft = Spectrogram(SAMPLE_RATE)

    def score(self, recording: Recording) -> WatermarkScore:
        """The mean score of the recording's windows, each weighted by how much sound it has."""
        edges = np.linspace(0, recording.samples, math.ceil(recording.samples / WINDOW) + 1)
        total, frames = 0.0, 0
        for start, end in pairwise(edges.astype(int).tolist()):
            score, weight = self._window_score(recording.read(start, end - start))
            total, frames = total + score * weight, frames + weight
        return WatermarkScore(total / max(frames, 1))

    @torch.inference_mode()
    def _window_score(self, audio: Array) -> tuple[float, int]:
        """A window's score, and the number of its frames that are not silent."""
        audio = np.pad(audio, (0, max(self._stft.window_size - len(audio), 0)))
        levels = self._stft.levels(self._stft.transform(torch.tensor(audio)))
        loudness = levels.mean(dim=0)
        if not (has_sound := loudness > SILENT_SHARE * loudness.max()).any():
            return 0.0, 0
        verdicts = []
        for name, stretch in BRANCHES.items():
            frames = int(len(has_sound) * stretch)
            stretched = interpolate(levels[None, :BINS], frames, mode="linear", align_corners=True)
            counted = interpolate(has_sound[None, None].float(), frames)[0, 0].bool()
            verdicts.append(self._branches[name](stretched)[0][:, counted].mean(dim=1))
        weights, scores = torch.stack(verdicts).T
        return float((weights.softmax(dim=0) @ scores).clamp(0, 1)), int(has_sound.sum())
