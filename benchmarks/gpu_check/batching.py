"""Compares batched with single, on inputs held fixed.

In half precision a batch rounds differently, and sampled tokens part ways at the first near tie.
So only continuous outputs are compared: embeddings, hidden states and audio.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu_check.probes import distance
from benchmarks.gpu_check.stages import RecordedCall
from omni_ray.payload import Payload


async def compare_calls(calls: Sequence[RecordedCall]) -> dict[str, float]:
    """Give a stage the same calls all at once, and then one at a time."""
    together = [_floats(chunks) for chunks in await asyncio.gather(*(c.replay() for c in calls))]
    alone = [_floats(await call.replay()) for call in calls]
    return _compared(together, alone)


def _compared(together: Sequence[Tensor], alone: Sequence[Tensor]) -> dict[str, float]:
    """`unrelated` is how far apart two streams are, which is the error if they were mixed up."""
    shortest = min(map(len, alone))
    return {
        "error": max(map(distance, together, alone)),
        "unrelated": distance(alone[0][:shortest], alone[1][:shortest]),
    }


def _floats(chunks: Sequence[Payload]) -> Tensor:
    def arrays(fields: Mapping[str, object]) -> Iterator[np.ndarray]:
        for value in fields.values():
            if isinstance(value, Mapping):
                yield from arrays(value)
            elif isinstance(value, np.ndarray) and value.dtype.kind not in "iub":
                yield value.astype(np.float32).ravel()

    return torch.from_numpy(np.concatenate([array for chunk in chunks for array in arrays(chunk)]))
