"""Where the time goes: each stage's steps, and the GPU's kernels."""

import time
from collections import Counter
from collections.abc import Awaitable, Iterator
from statistics import mean, median
from typing import Any

from torch.profiler import ProfilerActivity, profile

from benchmarks.gpu_check.stages import Steps

TOP_KERNELS, NAME_LENGTH = 12, 90


def step_figures(steps: Steps) -> Iterator[dict[str, Any]]:
    for stage, seconds in steps.seconds.items():
        batches = steps.batches.get(stage, [0])
        yield {
            "stage": stage,
            "steps": len(seconds),
            "busy_s": sum(seconds),
            "median_ms": 1000 * median(seconds),
            "max_ms": 1000 * max(seconds),
            "mean_batch": float(mean(batches)),
            "max_batch": max(batches),
        }


async def kernel_figures(work: Awaitable[object]) -> list[dict[str, Any]]:
    """The time of all kernels, and then of those that took the most."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        began = time.monotonic()
        await work
        wall = time.monotonic() - began
    nanoseconds, calls = Counter[str](), Counter[str]()
    raw: Any = profiler.profiler  # `key_averages` takes minutes over a million kernels
    for event in raw.kineto_results.events():
        if event.device_type().name == "CUDA":
            name = event.name().replace("void ", "").replace("at::native::", "")[:NAME_LENGTH]
            nanoseconds[name] += event.duration_ns()
            calls[name] += 1
    total = {"ms": nanoseconds.total() / 1e6, "calls": calls.total(), "wall_ms": 1000 * wall}
    top = nanoseconds.most_common(TOP_KERNELS)
    return [total, *({"ms": ns / 1e6, "calls": calls[name], "name": name} for name, ns in top)]
