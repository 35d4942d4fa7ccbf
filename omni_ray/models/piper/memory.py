"""The memory of each of Piper's stages. A voice's config gives only its quality."""

from collections.abc import Iterable

from omni_ray.models.piper import PiperSpeaker
from omni_ray.runtime import Runtime
from omni_ray.runtime.memory import MIB, MemoryNeeds

# The parts of the published voices' graphs. Lower qualities are no larger than medium.
TALKER, VOCODER, HIGH_VOCODER = 27 * MIB, 35 * MIB, 83 * MIB
WORKING = 256 * MIB  # each voice's sessions have their own arenas


def memory(speakers: Iterable[PiperSpeaker], runtime: Runtime) -> MemoryNeeds:
    qualities = {each.file: each.config.get("audio", {}).get("quality") for each in speakers}
    if runtime.stage == "talker":
        weights = TALKER * len(qualities)
    else:
        weights = sum(HIGH_VOCODER if each == "high" else VOCODER for each in qualities.values())
    return MemoryNeeds(weights, WORKING * len(qualities))
