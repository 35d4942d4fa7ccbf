"""What the flows' diffusion transformers (DiTs) share: their interface, context and attention."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, scaled_dot_product_attention

from omni_ray.models.common.speech.flow import convolve


@dataclass(frozen=True)
class CacheShape:
    """The sizes of what a DiT keeps of earlier frames."""

    layers: int
    heads: int
    head_size: int
    convs: int  # causal convolutions
    reach: int  # earlier frames that each of those sees
    width: int


@dataclass
class DitContext:
    """What one pass of `[rows, frames]` sees besides its input. By default, nothing came before."""

    starts: Tensor  # `[rows]`: the position of each row's first frame
    mask: Tensor | None = None  # added to attention's scores
    kv: Tensor | None = None  # `[layers, 2, rows, keys, heads, size]`; new frames go at its end
    tails: Tensor | None = None  # `[convs, rows, reach, width]`: each convolution's left context
    ends: Tensor | None = None  # indexes each row's next tail, as rows differ in length
    new_tails: list[Tensor] = field(default_factory=list)

    def attend(self, layer: int, query: Tensor, kv: Tensor) -> Tensor:
        """`query` is `[rows, frames, heads, size]`, and `kv` is a pair of the same."""
        if self.kv is not None:
            new, kv = kv, self.kv[layer]
            kv[:, :, -query.shape[1] :].copy_(new)
        key, value = kv.transpose(2, 3)
        mixed = scaled_dot_product_attention(query.transpose(1, 2), key, value, self.mask)
        return mixed.transpose(1, 2).flatten(2)

    def convolve(self, conv: nn.Module, x: Tensor) -> Tensor:
        """The pass's next causal convolution. Their order picks their tails."""
        if self.tails is None or self.ends is None:
            assert isinstance(conv, nn.Conv1d)
            return convolve(conv, pad(x, (0, 0, conv.kernel_size[0] - 1, 0)))
        x = torch.cat([self.tails[len(self.new_tails)], x], dim=1)
        self.new_tails.append(x.gather(1, self.ends))
        return convolve(conv, x)


class FusedQkv(nn.Module):
    """Projections to queries, keys and values, stored apart and computed in one matmul."""

    def __init__(self, width: int, heads: int, head_size: int) -> None:
        super().__init__()
        self.to_q, self.to_k, self.to_v = (nn.Linear(width, heads * head_size) for _ in range(3))
        self._split = 3, heads, head_size
        self._fused: list[Tensor] = []

    def fuse(self) -> None:
        """Call this once the weights are in place. The three layers become views of the one."""
        self._fused, parts = [], (self.to_q, self.to_k, self.to_v)
        for name in ("weight", "bias"):
            self._fused.append(torch.cat([part.get_parameter(name) for part in parts]))
            for part, view in zip(parts, self._fused[-1].chunk(3), strict=True):
                part.register_parameter(name, nn.Parameter(view, requires_grad=False))

    def project(self, x: Tensor) -> Tensor:
        """Returns `[3, rows, frames, heads, size]`."""
        weight, bias = self._fused
        qkv: Tensor = linear(x, weight, bias).unflatten(2, self._split)
        return qkv.movedim(2, 0)


class StreamingDit(nn.Module):
    """Estimates a flow's velocity. It is called with its input, a modulation and a `DitContext`."""

    cache_shape: CacheShape

    def modulation(self, t: float) -> Tensor:
        """All that depends on the time alone: adaLN's vectors, as `[vectors, width]`."""
        raise NotImplementedError


def with_gains(vectors: Tensor, width: int) -> Tensor:
    """Split adaLN's triples of shift, scale and gate into rows, adding one to each scale."""
    triples = vectors.view(-1, 3, width)
    triples[:, 1] += 1
    return triples.flatten(0, 1)
