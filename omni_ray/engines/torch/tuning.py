"""Fits a transformers decoder to a GPU: fused norms, and layers that a CUDA graph can capture."""

from typing import Any

import torch
from torch import nn

from omni_ray.runtime.device import Placement

GRAPHED_TOKENS = 512  # beyond this, a step is long enough to hide the launching of its kernels
GRAPHED_TOKENS_BY_COPYING = 8


def fuse_norms(model: nn.Module) -> None:
    """Replace each of transformers' RMS norms, which takes eight kernels, with torch's one."""
    for parent in list(model.modules()):
        for name, norm in parent.named_children():
            # Gemma's, whose weight is stored less one, call their epsilon otherwise.
            if type(norm).__name__.endswith("RMSNorm") and hasattr(norm, "variance_epsilon"):
                old: Any = norm
                fused = nn.RMSNorm(len(old.weight), old.variance_epsilon, device="meta")
                fused.weight = old.weight
                setattr(parent, name, fused)


def graphed_tokens(model: Any, place: Placement) -> int:
    """The most tokens of a step that is worth capturing, and can be. 0 if none can."""
    rope_type = (getattr(model.config, "rope_parameters", None) or {}).get("rope_type")
    if rope_type in ("dynamic", "longrope"):  # they read the positions on the host
        return 0
    return GRAPHED_TOKENS_BY_COPYING if copies_experts(model, place) else GRAPHED_TOKENS


def copies_experts(model: nn.Module, place: Placement) -> bool:
    """Whether a captured step must copy each token's experts, which suits only a few tokens.

    Torch's grouped matmul reads its groups on the host, except in bfloat16 on Hopper and Blackwell.
    """
    if not any(name.endswith(".experts") for name, _ in model.named_modules()):
        return False
    is_nvidia = place.device.type == "cuda" and not torch.version.hip
    is_grouped = is_nvidia and torch.cuda.get_device_capability()[0] in (9, 10)
    return not (is_grouped and place.dtype == torch.bfloat16)
