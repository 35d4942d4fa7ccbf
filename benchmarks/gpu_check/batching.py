"""Compares batched with single, on inputs held fixed.

In half precision a batch rounds differently, and sampled tokens part ways at the first near tie.
So only continuous outputs are compared: embeddings, hidden states, logits and audio.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu_check.loads import Figures
from benchmarks.gpu_check.probes import distance
from benchmarks.gpu_check.stages import Loaded, RecordedCall
from omni_ray.engines.sampling import Draw
from omni_ray.messages import StageName
from omni_ray.payload import Array, Payload
from omni_ray.runtime.device import Placement

WHISPER_SAMPLER = "omni_ray.models.whisper.torch_runner.sample_batch"
WHISPER_TEXT = 50_000  # tokens that are neither controls nor timestamps


async def compare_stages(
    loaded: Loaded, calls: Mapping[StageName, Sequence[RecordedCall]]
) -> AsyncIterator[tuple[StageName, Figures]]:
    """Give each stage its recorded calls all at once, and then one at a time.

    This leaves out the stages that sample from a `PagedDecoder`, which `decoders` compares.
    """
    for stage, own in calls.items():
        loaded.steps.clear()
        if stage == "thinker" and loaded.family.name == "whisper":
            found = await _compare_whisper(own)
        elif stage in ("encoder", "vocoder"):
            # A voice's features are cached, so encoding it again would show nothing.
            if not (own := [call for call in own if (stage, call.task) != ("encoder", "speak")]):
                continue
            # Twice each, as the first to arrive runs alone, and some shapes cannot share a batch.
            together = await asyncio.gather(*(call.replay() for call in 2 * own))
            alone = 2 * [await call.replay() for call in own]
            found = compared([*map(_floats, together)], [*map(_floats, alone)])
        else:
            continue
        yield stage, found | {"batch": max(loaded.steps.batches[stage])}


def compared(together: Sequence[Tensor], alone: Sequence[Tensor]) -> Figures:
    """`unrelated` is how far apart two streams are, which is the error if they were mixed up."""
    shortest = min(map(len, alone))
    return {
        "error": max(distance(*pair) for pair in zip(together, alone, strict=True)),
        "unrelated": distance(alone[0][:shortest], alone[-1][:shortest]),
    }


async def _compare_whisper(calls: Sequence[RecordedCall]) -> Figures:
    """Compare logits under teacher forcing: each token follows from its draw's key alone."""
    seen: dict[int, list[Tensor]] = {}

    def forced(logits: Tensor, draws: Sequence[Draw], place: Placement) -> Tensor:
        for draw, row in zip(
            draws, logits[:, :WHISPER_TEXT].cpu().nan_to_num(torch.nan, neginf=0), strict=True
        ):
            seen.setdefault(draw.key, []).append(row)
        return place.tensor([draw.key % WHISPER_TEXT for draw in draws])

    with mock.patch(WHISPER_SAMPLER, forced):
        await asyncio.gather(*(call.replay() for call in calls))
        for call in calls:
            await call.replay()
    together, alone = zip(*seen.values(), strict=True)
    return compared(together, alone)


def _floats(chunks: Sequence[Payload]) -> Tensor:
    def arrays(fields: Mapping[str, object]) -> Iterator[Array]:
        for name, value in fields.items():
            if isinstance(value, Mapping):
                yield from arrays(value)
            elif isinstance(value, np.ndarray) and name in ("audio", "rows", "states"):
                yield value.astype(np.float32).ravel()

    return torch.from_numpy(np.concatenate([array for chunk in chunks for array in arrays(chunk)]))
