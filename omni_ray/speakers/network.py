"""The GE2E speaker encoder's forward pass (Wan et al., 2018), on ONNX Runtime and the CPU."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from omni_ray.media import mel
from omni_ray.payload import Array
from omni_ray.runtime.disk_cache import cached_folder
from omni_ray.runtime.onnx_session import open_session
from omni_ray.speakers.weights import run_module

MEL_BINS, SIZE = 40, 256
# Its input is power, not log power, so loudness would pass for a difference in voice.
RMS = 0.05
BATCH = 32
GRAPH = "ge2e.onnx"


class SpeakerNetwork:
    def __init__(self, weights: Path, threads: int) -> None:
        def export(folder: Path) -> None:
            problem = f"{weights} is damaged, or is not Resemblyzer's; replace it with a good copy"
            run_module("omni_ray.speakers.export", weights, folder / GRAPH, problem=problem)

        with cached_folder("speaker encoder", [weights], export) as folder:
            self._session = open_session(str(folder / GRAPH), threads)

    def embed(self, audio: Array, spans: Array) -> Array:
        """A unit vector for each span of 16 kHz audio. It was trained on spans of 1.6 s."""
        frames = 10 ** mel.log_power(np.pad(audio, mel.FFT // 2), MEL_BINS).T
        clips = []
        for start, end in spans:
            gain = RMS**2 / max(float(np.mean(audio[start:end] ** 2)), 1e-12)
            clips.append(frames[start // mel.HOP : -(-end // mel.HOP)] * gain)
        embeddings = np.zeros((len(clips), SIZE), np.float32)
        by_length = np.argsort([len(clip) for clip in clips], kind="stable")  # for less padding
        for first in range(0, len(clips), BATCH):
            batch = by_length[first : first + BATCH]
            embeddings[batch] = self._forward([clips[number] for number in batch])
        unit: Array = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-9)
        return unit

    def _forward(self, clips: Sequence[Array]) -> Array:
        lengths = np.array([len(clip) for clip in clips], np.int32)
        mels = np.zeros((lengths.max(), len(clips), MEL_BINS), np.float32)
        for number, clip in enumerate(clips):
            mels[: len(clip), number] = clip
        embeddings: Array = self._session.run(None, {"mels": mels, "lengths": lengths})[0]
        return embeddings
