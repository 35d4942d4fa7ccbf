"""Runs HiFT on windows of several streams at once. On a GPU they are padded to a few shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from omni_ray.models.common.speech.execution import Execution
from omni_ray.models.common.speech.flow import padded_stack
from omni_ray.models.common.speech.hift import noise_picks
from omni_ray.models.common.speech.shapes import MEL_BINS
from omni_ray.runtime.graphs import GraphedStep, bucket, buckets

MOST_ROWS = 8
# Takes a batch's mel, noise picks, frames, known frames and carries. Gives two tensors, by row.
HiftStep = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class HiftWindow:
    mel: Tensor  # `[frames, bins]`
    seed: int
    first: int  # the first frame's index, for its noise
    known: int = 0  # frames at its start that an earlier window decoded
    carry: Tensor | None = None  # what that window left, so that the source continues


class BatchedHift:
    """Pads windows into batches for a `step`. cuDNN plans each of their shapes at start."""

    def __init__(
        self,
        step: HiftStep,
        execution: Execution,
        lengths: Sequence[int],
        blank: Tensor,
        capturable: bool = True,
    ) -> None:
        """`lengths` are those to pad to, shortest first. `blank` is a first window's carry."""
        self._place, self._blank = execution.place, blank
        self._step = GraphedStep(step, self._place.device)
        self._lengths = lengths if self._place.on_gpu else ()
        self._rows = min(execution.max_batch, MOST_ROWS)
        prepare = self._step.capture if execution.graphs and capturable else self._step
        for length in reversed(self._lengths):
            window = HiftWindow(self._place.floats(np.zeros((length, MEL_BINS))), 0, 0)
            for rows in buckets(self._rows):
                prepare(*self._inputs([window] * rows))

    def __call__(self, windows: Sequence[HiftWindow]) -> list[tuple[Tensor, Tensor]]:
        """The step's outputs for each window, with their padding."""
        results: list[tuple[Tensor, Tensor]] = []
        for start in range(0, len(windows), self._rows):
            batch = windows[start : start + self._rows]
            audio, carries = self._step(*self._inputs(batch))
            results += [(audio[row], carries[row]) for row in range(len(batch))]
        return results

    def _inputs(self, windows: Sequence[HiftWindow]) -> tuple[Tensor, ...]:
        rows, longest = bucket(len(windows)), max(len(window.mel) for window in windows)
        length = next((size for size in self._lengths if size >= longest), longest)
        numbers = np.zeros((rows, 2 + length), np.int64)  # all in one upload
        for row, it in enumerate(windows):
            frames = len(it.mel)
            numbers[row, : 2 + frames] = frames, it.known, *noise_picks(it.seed, it.first, frames)
        uploaded = self._place.tensor(numbers)
        mel = padded_stack([window.mel for window in windows], rows, length).mT
        carries = [self._blank if it.carry is None else it.carry for it in windows]
        carries += [self._blank] * (rows - len(windows))
        return mel, uploaded[:, 2:], uploaded[:, 0], uploaded[:, 1], torch.stack(carries)
