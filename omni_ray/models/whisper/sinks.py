"""Finds the attention sinks in a checkpoint's padding.

Whisper's encoder turns a few frames of padding into sinks, on which the decoder rests much of its
cross-attention. Their positions depend on the checkpoint, and hardly on the audio.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.models.whisper import SAMPLE_RATE, WhisperOptions
from omni_ray.models.whisper.padding import FrameLayout, layout
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.disk_cache import cached_json

# After the last layer norm, a sink's state is shorter than this share of the median one.
SINK_NORM = 0.5

Encode = Callable[[Array, FrameLayout], Array]  # a clip's hidden states


def frame_layouts(
    checkpoint: Checkpoint, options: WhisperOptions, runtime: Runtime, encode: Encode
) -> Callable[[int], FrameLayout]:
    """Gives the layout for a clip of so many samples, with this checkpoint and these options."""
    if options.padding == "full":
        return partial(layout, sampled=False)
    # Cached, since a full window takes a large model many seconds on a CPU.
    key = ["whisper sinks", options.engine_on(runtime), options.precision_on(runtime)]
    sources = map(checkpoint.path, ["config.json", *checkpoint.safetensors()])
    sinks = cached_json(key, sources, lambda: find_sinks(encode))
    return partial(layout, sampled=True, sinks=sinks)


def find_sinks(encode: Encode) -> list[int]:
    """Their positions, in a full window that holds half a second of noise."""
    noise = np.random.default_rng(0).normal(0, 0.05, SAMPLE_RATE // 2).astype(np.float32)
    states = encode(noise, layout(len(noise), sampled=False))
    norms = np.linalg.norm(states.astype(np.float32), axis=1)
    return [int(frame) for frame in np.flatnonzero(norms < SINK_NORM * np.median(norms))]
