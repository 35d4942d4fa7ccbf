"""The budget for the flow's KV caches, and the caches of voices, which streams share."""

from collections import OrderedDict
from weakref import WeakSet, WeakValueDictionary

import torch

from omni_ray.models.common.speech.solver import Solver, SolverCache
from omni_ray.runtime import Runtime

DEFAULT_BYTES, DEFAULT_GPU_SHARE = 4 * 2**30, 0.25


class FlowCaches:
    """A cache counts against the budget for as long as anything refers to it."""

    def __init__(self, solver: Solver, budget: int) -> None:
        self._solver, self._budget = solver, budget
        self._live = WeakSet[SolverCache]()
        self._voices = WeakValueDictionary[bytes, SolverCache]()
        self._recent = OrderedDict[bytes, SolverCache]()  # keeps voices that no stream is using

    @property
    def used(self) -> int:
        return sum(self._solver.cache_bytes(cache.frames) for cache in self._live)

    def allocate(self, frames: int) -> SolverCache | None:
        """An empty cache, or None if it has no room once the idle voices are evicted."""
        if (room := self._budget - self._solver.cache_bytes(frames)) < 0:
            return None
        while self.used > room:
            if not self._recent:
                return None
            self._recent.popitem(last=False)
        self._live.add(cache := self._solver.new_cache(frames))
        return cache

    def voice(self, key: bytes) -> SolverCache | None:
        """Unlike the other methods, this may be called on any thread."""
        return self._voices.get(key)

    def keep_voice(self, key: bytes, cache: SolverCache) -> None:
        """Add a voice, or mark it as just used."""
        self._voices[key] = self._recent[key] = cache
        self._recent.move_to_end(key)

    def evict_voices(self) -> None:
        self._recent.clear()


def cache_budget(runtime: Runtime, device: torch.device) -> int:
    if runtime.cache_bytes is not None:
        return runtime.cache_bytes
    if device.type != "cuda":
        return DEFAULT_BYTES
    total: int = torch.cuda.get_device_properties(device).total_memory
    return int(total * min(runtime.gpus, runtime.gpu_memory) * DEFAULT_GPU_SHARE)
