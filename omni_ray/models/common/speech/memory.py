"""The memory of a vocoder that is a flow and HiFT."""

from omni_ray.models.common.memory import Build, float_bytes, weight_bytes
from omni_ray.models.common.speech.shapes import (
    CODES_PER_SECOND,
    FRAMES_PER_CODE,
    GPU_PRECISION,
    KV_WORKSPACE_BYTES,
    VocoderPrecision,
)
from omni_ray.runtime import Runtime
from omni_ray.weights.modules import skeleton

FRAMES_PER_SECOND = CODES_PER_SECOND * FRAMES_PER_CODE
WORKING = 2 * KV_WORKSPACE_BYTES  # and as much again for activations and graphs


def dit_bytes(precision: VocoderPrecision | None, runtime: Runtime) -> int:
    """The size of a number in the flow's DiT. All else is float32."""
    return float_bytes(precision or (GPU_PRECISION if runtime.gpus else "float32"))


def vocoder_weights(build_flow: Build, build_hift: Build, each: int) -> int:
    flow = skeleton(build_flow)
    saved = weight_bytes(lambda: flow.decoder, 4 - each)
    return weight_bytes(lambda: flow, 4) - saved + weight_bytes(build_hift, 4)
