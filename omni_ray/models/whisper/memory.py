"""The memory of each of Whisper's stages, from its config.json."""

from functools import partial

from omni_ray.checkpoint import Checkpoint
from omni_ray.models.common.memory import TORCH_GRAPHS, float_bytes, weight_bytes
from omni_ray.models.common.quantised_size import QuantisedSize
from omni_ray.models.whisper import WhisperOptions
from omni_ray.models.whisper.sizes import POOL_FRAMES, WhisperDecoderSizes
from omni_ray.models.whisper.torch_encoder import GPU_BATCH
from omni_ray.models.whisper.torch_layers import WhisperDecoderModule, WhisperEncoderModule
from omni_ray.runtime import Runtime
from omni_ray.runtime.memory import MemoryNeeds

ACTIVATIONS = 24  # model widths that are alive at once for each frame, with the allocator's slack


def memory(checkpoint: Checkpoint, options: WhisperOptions, runtime: Runtime) -> MemoryNeeds:
    config, precision = checkpoint.json("config.json"), options.precision_on(runtime)
    each, batch = float_bytes(precision), options.max_batch_on(runtime)
    quantised = QuantisedSize(8) if precision == "int8" else None
    window = ACTIVATIONS * POOL_FRAMES * config["d_model"] * each
    if runtime.stage == "encoder":
        weights = weight_bytes(partial(WhisperEncoderModule, config), each, quantised)
        return MemoryNeeds(weights, TORCH_GRAPHS + min(batch, GPU_BATCH) * window)
    row = WhisperDecoderSizes.of(checkpoint).row_values * each
    return MemoryNeeds(
        weight_bytes(partial(WhisperDecoderModule, config), each, quantised),
        TORCH_GRAPHS + window,
        row,
        "a window of 30 s",
        least_cache=2 * row,  # the pool has a spare row, for prefill
        max_batch=batch,
        most_cache=(batch + 1) * row,
    )
