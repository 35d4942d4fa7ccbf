"""Watermarks a stream piece by piece, with the same result as AudioSeal on the whole clip.

AudioSeal's state reaches back to the start of the stream. All of it is in a `MarkerState` that
goes out with each chunk, so any replica can resume from any chunk.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import soxr
import torch

from omni_ray.payload import Array, Payload
from omni_ray.runtime.device import Placement, as_array
from omni_ray.watermark import BITS, SAMPLE_RATE
from omni_ray.watermark.audioseal.weights import load
from omni_ray.watermark.messages import NOTHING, Marked, MarkerState

FRAME = 320  # AudioSeal loses audio that is not in whole frames
REACH = 256  # samples, more than the resampler's filter has on either side


class Marker:
    """AudioSeal's streaming generator. It is not thread-safe."""

    def __init__(self, path: Path, message: int, place: Placement) -> None:
        self._model, self._placement = load("generator", path, place), place
        self._message = place.tensor([[int(bit) for bit in f"{message:0{BITS}b}"]])
        # The model's own `streaming()` reaches only one of these.
        self._layers = [m for m in self._model.modules() if hasattr(m, "streaming_forever")]

    def output_rate(self, rate: int) -> int:
        return SAMPLE_RATE

    def mark(self, state: Payload, audio: Array, rate: int, last: bool) -> Marked:
        """Watermark a piece. An empty state begins a stream. Until `last`, under 30 ms are held."""
        state = MarkerState.of(state)
        context, audio = _resampled(state.context, audio, rate, last)
        audio = np.concatenate([NOTHING if state.held is None else state.held, audio])
        ready = len(audio) if last else len(audio) - len(audio) % FRAME
        layers, marked = state.layers, NOTHING
        if ready:
            layers, marked = self._run(layers, np.pad(audio[:ready], (0, -ready % FRAME)))
        if last:
            return MarkerState(), marked[:ready]
        return MarkerState(context=context, held=audio[ready:], layers=layers), marked[:ready]

    @torch.inference_mode()
    def _run(self, states: Any, audio: Array) -> tuple[Any, Array]:
        for layer in self._layers:
            layer.streaming_forever(1)
        for layer, state in zip(self._layers, states, strict=False):
            for name, value in state.items():
                value = self._placement.floats(value) if isinstance(value, np.ndarray) else value
                setattr(layer._streaming_state, name, value)
        marked = self._model(self._placement.floats(audio)[None, None], message=self._message)
        states = [
            {
                name: as_array(value).copy() if isinstance(value, torch.Tensor) else value
                for name, value in vars(layer._streaming_state).items()
            }
            for layer in self._layers
        ]
        return states, as_array(marked[0, 0])


def _resampled(context: Array | None, audio: Array, rate: int, last: bool) -> tuple[Array, Array]:
    """Resample a piece between its neighbours, since soxr's own stream cannot be saved."""
    if rate == SAMPLE_RATE:
        return NOTHING, audio
    period = rate // math.gcd(rate, SAMPLE_RATE)  # after which the two clocks meet again
    margin = math.ceil(REACH * max(rate / SAMPLE_RATE, 1) / period) * period
    audio = np.concatenate([np.zeros(margin, np.float32) if context is None else context, audio])
    done = max(len(audio) - 2 * margin, 0) // period * period
    start, end = (edge * SAMPLE_RATE // rate for edge in (margin, margin + done))
    return audio[done:], soxr.resample(audio, rate, SAMPLE_RATE)[start : None if last else end]
