"""Causal HiFT over a bounded window, which gives the audio that decoding all of the mel would."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from omni_ray.models.common.speech.execution import Execution
from omni_ray.models.common.speech.hift import UNSETTLED, Hift
from omni_ray.models.common.speech.hift_batch import BatchedHift, HiftWindow
from omni_ray.models.common.speech.shapes import MEL_HOP
from omni_ray.runtime.graphs import bucket

WINDOW = 256  # frames: the longest hop, with its context


class StreamingHift:
    """A stream's state is its next window: frames of context, then those not yet decoded."""

    def __init__(self, hift: Hift, execution: Execution) -> None:
        hift.f0_predictor.double()  # or the phase would depend on where the windows fall
        self._hift, self._context = hift, hift.context
        self._window = max(WINDOW, bucket(2 * (self._context + UNSETTLED)))
        phase = hift.noise_table.new_zeros(hift.shape.nb_harmonics + 1, dtype=torch.float64)
        self._run = BatchedHift(self._step, execution, (self._window // 2, self._window), phase)

    def decode(self, streams: Sequence[HiftWindow], last: bool) -> list[tuple[Tensor, HiftWindow]]:
        """Each stream's new audio and next state. Its end waits for more frames, unless `last`."""
        states, held = list(streams), 0 if last else UNSETTLED
        clips = [[state.mel.new_zeros(0)] for state in states]
        while rows := [n for n, it in enumerate(states) if len(it.mel) - held > it.known]:
            windows = [replace(states[n], mel=states[n].mel[: self._window]) for n in rows]
            for n, (audio, cycles) in zip(rows, self._run(windows), strict=True):
                state = states[n]
                fits = len(state.mel) <= self._window
                end = len(state.mel) - held if fits else self._window - UNSETTLED
                clips[n].append(audio[state.known * MEL_HOP : end * MEL_HOP])
                cut = max(end - self._context, 0)
                states[n] = HiftWindow(
                    state.mel[cut:], state.seed, state.first + cut, end - cut, cycles[end - 1]
                )
        return [(torch.cat(parts), state) for parts, state in zip(clips, states, strict=True)]

    def _step(
        self, mel: Tensor, picks: Tensor, frames: Tensor, known: Tensor, phase: Tensor
    ) -> tuple[Tensor, Tensor]:
        hift = self._hift
        cycles = hift.cycles(f0 := hift.f0_predictor(mel))
        # The window's first f0s lack their context, so pin the phase where its new frames begin.
        index = known[:, None, None].expand(-1, 1, cycles.shape[2])
        cycles = cycles + (phase[:, None] - pad(cycles, (0, 0, 1, 0)).gather(1, index))
        return hift(mel, hift.excitation(f0, cycles, hift.noise_at(picks)), frames), cycles


def extended(state: HiftWindow, mel: Tensor) -> HiftWindow:
    return replace(state, mel=torch.cat([state.mel, mel]))
