"""Dequantises FP8 weights that have one scale for the tensor, for each row, or for each block."""

import math

import torch


def dequantise(
    weight: torch.Tensor, scale: torch.Tensor, block: tuple[int, ...] | None
) -> torch.Tensor:
    """The float32 weights. Raises ValueError if the scales' shape is none of those."""
    misfit = ValueError(f"scales of {list(scale.shape)} do not fit {list(weight.shape)}")
    scale = scale.float()
    if scale.numel() == 1:
        return weight.float().mul_(scale.item())
    if scale.ndim == 1:
        scale = scale[:, None]
    if scale.ndim != weight.ndim or scale.shape[:-2] != weight.shape[:-2]:  # any experts' axis
        raise misfit
    for axis in (-2, -1):
        count, length = scale.shape[axis], weight.shape[axis]
        if count in (1, length):
            continue
        # The size is the config's, since the last block may be partial.
        if not block or count != math.ceil(length / block[axis]):
            raise misfit
        scale = scale.repeat_interleave(block[axis], axis).narrow(axis, 0, length)
    return weight.float().mul_(scale)
