"""Whisper's encoder on torch: a batch of windows, from samples to hidden states, on the device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from omni_ray.checkpoint import Checkpoint
from omni_ray.media.mel import FFT, HANN, HOP, mel_filters
from omni_ray.models.whisper import WhisperOptions
from omni_ray.models.whisper.messages import EncoderStates
from omni_ray.models.whisper.padding import FRAME_BUCKETS, FRAME_SAMPLES, FrameLayout
from omni_ray.models.whisper.sinks import frame_layouts
from omni_ray.models.whisper.torch_layers import WhisperEncoderModule
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.device import Placement
from omni_ray.runtime.graphs import GraphedStep
from omni_ray.weights.modules import load_module

GPU_BATCH = 8  # windows; more would only delay the first
# A batch with more frames than this keeps a GPU busy for longer than its kernels take to launch.
GRAPHED_FRAMES = 2048


class TorchWindowEncoder:
    """Windows are padded to one of `FRAME_BUCKETS`, and those of one bucket share a batch."""

    def __init__(self, checkpoint: Checkpoint, options: WhisperOptions, runtime: Runtime) -> None:
        config = checkpoint.json("config.json")
        self._place = place = Placement.of(runtime, options.precision_on(runtime))
        self.max_batch = min(options.max_batch_on(runtime), GPU_BATCH) if place.on_gpu else 1
        self._module = load_module(
            lambda: WhisperEncoderModule(config), checkpoint, {"": "model.encoder."}, place
        )
        # The STFT is a matmul, since cuFFT plans anew for each shape.
        basis = np.fft.rfft(np.diag(HANN.astype(np.float64)))
        self._basis = place.tensor(np.hstack([basis.real, basis.imag]).astype(np.float32))
        self._filters = place.tensor(mel_filters(config["num_mel_bins"]))
        self._step = GraphedStep(self._forward, place.device)
        self._layout = frame_layouts(
            checkpoint, options, runtime, lambda clip, row: self._encode([clip], [row])[0].states
        )
        if options.compiles_on(runtime):
            self._capture()

    def bucket(self, audio: Array) -> int:
        return _bucket(self._layout(len(audio)))

    def encode(self, clips: Sequence[Array]) -> list[EncoderStates]:
        return self._encode(clips, [self._layout(len(clip)) for clip in clips])

    def _encode(
        self, clips: Sequence[Array], layouts: Sequence[FrameLayout]
    ) -> list[EncoderStates]:
        (states,) = self._step(*self._inputs(clips, layouts, max(map(_bucket, layouts))))
        return [
            EncoderStates(states=row[: len(frames.bias)], bias=frames.bias)
            for row, frames in zip(states.cpu().numpy(), layouts, strict=True)
        ]

    def _capture(self) -> None:
        silence = np.zeros(FRAME_SAMPLES, np.float32)
        frames = self._layout(len(silence))
        for size in (size for size in reversed(FRAME_BUCKETS) if size >= len(frames.bias)):
            for rows in range(min(GRAPHED_FRAMES // size, self.max_batch), 0, -1):
                self._step.capture(*self._inputs([silence] * rows, [frames] * rows, size))

    def _inputs(
        self, clips: Sequence[Array], layouts: Sequence[FrameLayout], size: int
    ) -> list[Tensor]:
        audio = np.zeros((len(clips), size * FRAME_SAMPLES + FFT), np.float32)
        sources, positions = np.zeros((2, len(clips), size), np.int64)
        bias = np.full((len(clips), size), -np.inf, np.float32)
        for row, (clip, frames) in enumerate(zip(clips, layouts, strict=True)):
            padded = np.pad(clip, (0, frames.convolved * FRAME_SAMPLES - len(clip)))
            audio[row, : len(padded) + FFT] = np.pad(padded, FFT // 2, "reflect")
            used = row, slice(len(frames.bias))
            sources[used], positions[used] = frames.sources, frames.positions
            bias[used] = frames.bias
        steps = np.array([frames.convolved * FRAME_SAMPLES // HOP for frames in layouts])
        tensors = map(self._place.tensor, (audio, steps, sources, positions))
        return [*tensors, self._place.floats(bias)]

    def _forward(self, audio: Tensor, steps: Tensor, *frames: Tensor) -> tuple[Tensor]:
        dtype = self._place.dtype
        states = self._module(self._log_mel(audio, steps).to(dtype), *frames)
        # Half precision crosses to the thinker at half the size. NumPy has no bfloat16.
        return (states if dtype == torch.float32 else states.half(),)

    def _log_mel(self, audio: Tensor, steps: Tensor) -> Tensor:
        """`media.mel.log_mel`, as `[rows, steps, bins]`. Past its `steps`, a row is zero."""
        real, imaginary = (audio.unfold(1, FFT, HOP)[:, :-1] @ self._basis).chunk(2, dim=2)
        logs = ((real.square() + imaginary.square()) @ self._filters).clamp(min=1e-10).log10()
        beyond = (torch.arange(logs.shape[1], device=logs.device) >= steps[:, None])[..., None]
        peak = logs.masked_fill(beyond, -10).amax(dim=(1, 2), keepdim=True)
        return ((logs.maximum(peak - 8) + 4) / 4).masked_fill(beyond, 0)


def _bucket(frames: FrameLayout) -> int:
    return next(size for size in FRAME_BUCKETS if size >= len(frames.positions))
