"""Watches what the stages do: which steps run as graphs, and which batches fail."""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from benchmarks.gpu_check.report import brief
from omni_ray.engines.torch.decoder import PagedDecoder
from omni_ray.runtime import batcher
from omni_ray.runtime.graphs import GraphedStep, Outputs, _shapes


def distance(ours: Tensor, reference: Tensor) -> float:
    """The relative L2 error of floats, or the share of integers that differ."""
    if ours.shape != reference.shape:
        return math.inf
    if not ours.is_floating_point():
        return float((ours != reference).sum()) / max(ours.numel(), 1)
    ours, reference = ours.float(), reference.float()
    masked = ours.isinf() & (ours == reference)
    gap, size = (part.masked_fill(masked, 0).norm() for part in (ours - reference, reference))
    return float((gap / size.clamp_min(1e-12)).nan_to_num(math.inf, math.inf))


class Probes:
    """Counts are by the name of the step."""

    def __init__(self) -> None:
        self.captured, self.replayed, self.missed = Counter[str](), Counter[str](), Counter[str]()
        self.errors: dict[str, float] | None = None  # set it to run graphs eagerly too
        self.failed_batches: list[str] = []  # tracebacks; a retry hides them from the requests
        self.decoders: list[PagedDecoder] = []
        self._uses = Counter[object]()

    @contextmanager
    def installed(self) -> Iterator["Probes"]:
        capture, replay = GraphedStep.capture, GraphedStep.__call__
        build = PagedDecoder.__init__

        def counted_capture(graphed: GraphedStep, *examples: Tensor) -> None:
            capture(graphed, *examples)
            self.captured[_name(graphed)] += bool(graphed._graphs)

        def checked_call(graphed: GraphedStep, *inputs: Tensor) -> Outputs:
            name, has_graph = _name(graphed), _shapes(inputs) in graphed._graphs
            (self.replayed if has_graph else self.missed)[name] += 1
            if self.errors is None or not has_graph:
                return replay(graphed, *inputs)
            # Eager steps are slow, so only each graph's 1st, 2nd, 4th, 8th... replay is compared.
            self._uses[key := (graphed, _shapes(inputs))] += 1
            if self._uses[key].bit_count() > 1:
                return replay(graphed, *inputs)
            # A step writes the same KV slots each time, so it can run twice. The graph goes
            # first, so that it cannot rely on what the eager step wrote.
            outputs = replay(graphed, *inputs)
            with torch.inference_mode():
                pairs = zip(outputs, graphed._step(*inputs), strict=True)
                worst = max((distance(*pair) for pair in pairs), default=0)
            self.errors[name] = max(self.errors.get(name, 0), worst)
            return outputs

        def noted_retry(message: str, *arguments: Any) -> None:
            error = sys.exception()
            assert isinstance(error, Exception)
            self.failed_batches.append(brief(error))

        def noted_build(decoder: PagedDecoder, *args: Any, **named: Any) -> None:
            build(decoder, *args, **named)
            self.decoders.append(decoder)

        with (
            mock.patch.object(PagedDecoder, "__init__", noted_build),
            mock.patch.multiple(GraphedStep, capture=counted_capture, __call__=checked_call),
            mock.patch.object(batcher.logger, "warning", noted_retry),
        ):
            yield self


def _name(graphed: GraphedStep) -> str:
    step = getattr(graphed._step, "func", graphed._step)
    if isinstance(owner := getattr(step, "__self__", None), PagedDecoder):
        return model_name(owner)
    return getattr(step, "__qualname__", type(step).__name__)


def model_name(decoder: PagedDecoder) -> str:
    return type(decoder._model).__name__
