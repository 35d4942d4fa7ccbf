"""The memory of a vocoder that is a flow and HiFT."""

from omni_ray.models.common.memory import Build, weight_bytes
from omni_ray.models.common.speech.flow import STEPS
from omni_ray.models.common.speech.shapes import CODES_PER_SECOND, FRAMES_PER_CODE
from omni_ray.runtime import Runtime
from omni_ray.runtime.memory import GIB

FRAMES_PER_SECOND = CODES_PER_SECOND * FRAMES_PER_CODE
VOICE_SECONDS = 8  # of a typical reference clip
WORKING = 2 * GIB


def vocoder_weights(flow: Build, hift: Build, runtime: Runtime) -> int:
    return weight_bytes(flow, _flow_bytes(runtime)) + weight_bytes(hift, 4)


def frame_cache_bytes(layers: int, width: int, runtime: Runtime) -> int:
    """A mel frame's keys and values, with and without guidance, in every solver step."""
    return STEPS * layers * 2 * 2 * width * _flow_bytes(runtime)


def _flow_bytes(runtime: Runtime) -> int:
    return 2 if runtime.gpus else 4
