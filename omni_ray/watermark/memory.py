"""The memory that the watermark adds to a vocoder's."""

from dataclasses import replace

from omni_ray.runtime.memory import MIB, MemoryNeeds

WEIGHTS = 60 * MIB  # AudioSeal's generator, in float32
WORKING = 200 * MIB  # for its longest step. A stream's state stays on the host.


def with_watermark(vocoder: MemoryNeeds) -> MemoryNeeds:
    return replace(vocoder, weights=vocoder.weights + WEIGHTS, working=vocoder.working + WORKING)
