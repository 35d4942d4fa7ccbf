"""The memory that the watermark adds to a vocoder's."""

from dataclasses import replace

from omni_ray.config import WatermarkMethod
from omni_ray.runtime.memory import MIB, MemoryNeeds

# The weights in float32, and what the longest step uses. A stream's state stays on the host.
WEIGHTS: dict[WatermarkMethod, int] = {"audioseal": 60 * MIB, "perth": 6 * MIB}
WORKING: dict[WatermarkMethod, int] = {"audioseal": 200 * MIB, "perth": 40 * MIB}


def with_watermark(vocoder: MemoryNeeds, method: WatermarkMethod) -> MemoryNeeds:
    weights, working = vocoder.weights + WEIGHTS[method], vocoder.working + WORKING[method]
    return replace(vocoder, weights=weights, working=working)
