"""CUDA graphs: a step is captured at start for each of a few input shapes, and then replayed.

A small model's step is thousands of short kernels, and Python cannot launch them as fast as a GPU
runs them. A graph launches them all at once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

Outputs = tuple[Tensor, ...]
Step = Callable[..., Outputs]
Replay = Callable[[], None]


class Recorder(Protocol):
    """Records what a call does on one kind of device."""

    def record(self, run: Callable[[], Outputs]) -> tuple[Replay, Outputs]:
        """Returns a function that does the same again, and the tensors that it overwrites."""


class CudaRecorder:
    """Its graphs share their scratch memory, so only one of them may run at a time."""

    def __init__(self) -> None:
        self._memory, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def record(self, run: Callable[[], Outputs]) -> tuple[Replay, Outputs]:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            run()  # libraries pick and load their kernels at first use, which cannot be captured
        with torch.cuda.graph(graph, self._memory, self._stream, "thread_local"):
            outputs = run()
        return graph.replay, outputs


RECORDERS: dict[str, Callable[[], Recorder]] = {"cuda": CudaRecorder}  # by device type


@dataclass(frozen=True)
class _Graph:
    inputs: Sequence[Tensor]
    replay: Replay
    outputs: Outputs


class GraphedStep:
    """Calls `step`, as a graph if its inputs' shapes were captured, and otherwise eagerly.

    `step` takes tensors and returns a tuple of them. A replay runs no Python, so whatever varies
    must be among those inputs, or in a tensor that keeps its address. It may not copy to or from
    the host. A CPU has no graphs, so there `capture` only runs it. It is not thread-safe.
    """

    def __init__(self, step: Step, device: torch.device) -> None:
        self._step = step
        self._recorder = RECORDERS[device.type]() if device.type in RECORDERS else None
        self._graphs: dict[Any, _Graph] = {}

    @torch.inference_mode()
    def capture(self, *examples: Tensor) -> None:
        """Capture these shapes. Go from the largest down, so that the rest reuse its memory."""
        if self._recorder is None:
            self._step(*examples)
            return
        inputs = [example.clone() for example in examples]
        replay, outputs = self._recorder.record(lambda: self._step(*inputs))
        self._graphs[_shapes(inputs)] = _Graph(inputs, replay, outputs)

    @torch.inference_mode()
    def __call__(self, *inputs: Tensor) -> Outputs:
        if (graph := self._graphs.get(_shapes(inputs))) is None:
            return self._step(*inputs)
        for static, given in zip(graph.inputs, inputs, strict=True):
            static.copy_(given)
        graph.replay()
        return tuple(output.clone() for output in graph.outputs)  # the next replay overwrites them


def buckets(largest: int) -> list[int]:
    """The sizes to capture for work of up to `largest`: powers of two, from the top down."""
    return [1 << power for power in range((largest - 1).bit_length(), -1, -1)]


def bucket(size: int) -> int:
    """The power of two that `size` is padded to."""
    return 1 << (size - 1).bit_length()


def _shapes(tensors: Sequence[Tensor]) -> tuple[Any, ...]:
    return tuple((tensor.shape, tensor.dtype) for tensor in tensors)
