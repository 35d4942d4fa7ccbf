"""Applies a batch of `LogitMask`s on the device, in one shape, so that a CUDA graph can."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from omni_ray.models.whisper.decode_pass import LogitMask
from omni_ray.models.whisper.sizes import CONTEXT
from omni_ray.models.whisper.vocabulary import Vocabulary
from omni_ray.runtime.device import Placement

BOUNDS = 3  # the columns of a packed mask that come before its banned tokens


class DeviceMasks:
    """The batched form of `DecodePass.mask_logits`."""

    def __init__(self, vocab: Vocabulary, size: int, place: Placement) -> None:
        self._place, self._first_time = place, vocab.first_time
        self._filler = vocab.suppressed[-1]  # banning it again changes nothing
        self._width = BOUNDS + max(CONTEXT // 2, len(vocab.suppressed_first))
        self._tokens = place.tensor(np.arange(size))
        self._suppressed = place.tensor(np.isin(np.arange(size), vocab.suppressed))

    def pack(self, masks: Sequence[LogitMask]) -> Tensor:
        packed = np.full((len(masks), self._width), self._filler, np.int64)
        for row, mask in zip(packed, masks, strict=True):
            values = (mask.lowest, mask.times.start, mask.times.stop, *mask.banned)
            row[: len(values)] = values
        return self._place.tensor(packed)

    def apply(self, logits: Tensor, packed: Tensor) -> Tensor:
        tokens, zero = self._tokens, self._first_time
        lowest, earliest, after = packed[:, :BOUNDS].split(1, dim=1)
        is_time = tokens >= zero
        untimely = is_time & ((tokens < earliest) | (tokens >= after))
        logits = logits.masked_fill(self._suppressed | (tokens < lowest) | untimely, -torch.inf)
        logits = logits.scatter(1, packed[:, BOUNDS:], -torch.inf)
        time_wins = logits[:, zero:].logsumexp(dim=1) > logits[:, :zero].amax(dim=1)
        return logits.masked_fill(time_wins[:, None] & ~is_time, -torch.inf)
