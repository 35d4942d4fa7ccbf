"""Whisper's decoder over a fixed KV pool, in static shapes for CUDA graph capture.

A window has one row of the pool. A decode step runs the first rows, and attention reads them in
place. A prefill runs in a spare last row, so that one graph serves every window, and that row is
then copied to the window's own.
"""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from omni_ray.models.whisper.decode_pass import LogitMask
from omni_ray.models.whisper.messages import EncoderStates
from omni_ray.models.whisper.sizes import CONTEXT, POOL_FRAMES, WhisperDecoderSizes
from omni_ray.models.whisper.torch_layers import WhisperDecoderModule
from omni_ray.models.whisper.torch_masks import DeviceMasks
from omni_ray.runtime.device import Placement
from omni_ray.runtime.graphs import GraphedStep, buckets

# The captured sizes: of a prefill, of the self-attention cache, and of the cross-attention cache.
PREFILLS, LENGTHS, FRAMES = (16, CONTEXT // 2), (128, CONTEXT), (512, POOL_FRAMES)
IDLE = (0, CONTEXT - 1, LogitMask())  # an unused row's step; no pass reaches that position


class PooledWhisperDecoder:
    """Nothing here copies to the host."""

    def __init__(
        self,
        module: WhisperDecoderModule,
        sizes: WhisperDecoderSizes,
        masks: DeviceMasks,
        place: Placement,
        rows: int,
    ) -> None:
        self._module, self._masks, self._place, self._rows = module, masks, place, rows
        self._captured = False

        def zeros(*shape: int) -> Tensor:
            return torch.zeros(shape, device=place.device, dtype=place.dtype)

        length, size = CONTEXT + POOL_FRAMES, sizes.head_size
        self._kv = zeros(sizes.layers, 2, rows + 1, sizes.heads, length, size)
        self._cross_bias = zeros(rows + 1, POOL_FRAMES)
        # Word times need the alignment heads' scores. Their queries are far smaller to keep.
        self._queries = zeros(rows + 1, len(sizes.alignment_heads), CONTEXT, size)
        self._layers, self._heads = place.tensor(np.array(sizes.alignment_heads).T)
        self._aligned = self._layers * sizes.heads + self._heads
        self._project = GraphedStep(self._project_step, place.device)
        self._prefill = GraphedStep(self._prefill_step, place.device)
        self._decode = GraphedStep(self._decode_step, place.device)

    def capture(self) -> None:
        self._captured, place = True, self._place
        counts = [min(size, self._rows) for size in buckets(self._rows)]
        for rows, length, frames in product(counts, LENGTHS[::-1], FRAMES[::-1]):
            self._decode.capture(*self._decode_inputs([IDLE] * rows, length, frames))
        for frames in FRAMES[::-1]:
            states = place.floats(np.zeros((frames, self._module.embed_tokens.embedding_dim)))
            self._project.capture(states, place.floats(np.zeros(frames)))
            for size in PREFILLS[::-1]:
                self._prefill.capture(*self._prefill_inputs([0] * size, 0, LogitMask(), frames))

    def open(self, encoded: EncoderStates) -> None:
        """Give the spare row a window's cross-attention KV cache."""
        extra = self._padded(len(encoded.bias), FRAMES) - len(encoded.bias)
        bias = np.pad(encoded.bias, (0, extra), constant_values=-np.inf)
        states = F.pad(self._place.floats(encoded.states), (0, 0, 0, extra))
        self._project(states, self._place.floats(bias))

    def prefill(
        self, tokens: Sequence[int], probe: int, mask: LogitMask, frames: int
    ) -> Sequence[Tensor]:
        """Fill the spare row from its start. Returns the logits at `probe`, and the last masked."""
        return self._prefill(*self._prefill_inputs(tokens, probe, mask, frames))

    def keep(self, row: int) -> None:
        """Copy the spare row to this one."""
        self._kv[:, :, row].copy_(self._kv[:, :, -1])
        self._cross_bias[row].copy_(self._cross_bias[-1])
        self._queries[row].copy_(self._queries[-1])

    def decode(self, steps: Mapping[int, tuple[int, int, LogitMask]], frames: int) -> Tensor:
        """Feed each of these rows a token at a position. Returns masked logits, by row."""
        rows = max(steps) + 1
        if self._captured:
            rows = min(buckets(rows)[0], self._rows)
        length = max(position for _, position, _ in steps.values()) + 1
        padded = [steps.get(row, IDLE) for row in range(rows)]
        return self._decode(*self._decode_inputs(padded, length, frames))[0]

    def alignment_scores(self, row: int, positions: slice, frames: int) -> Tensor:
        """The alignment heads' cross-attention scores, as `[tokens, heads, frames]`."""
        keys = self._kv[:, 0, row, :, CONTEXT : CONTEXT + frames][self._layers, self._heads].float()
        queries = self._queries[row, :, positions].float() / keys.shape[2] ** 0.5
        return torch.matmul(queries, keys.mT).transpose(0, 1)

    def _prefill_inputs(
        self, tokens: Sequence[int], probe: int, mask: LogitMask, frames: int
    ) -> list[Tensor]:
        size = self._padded(len(tokens), PREFILLS)
        padded = self._place.tensor([[*tokens, *[0] * (size - len(tokens))]])
        picks = self._place.tensor([probe, len(tokens) - 1])
        return [padded, picks, self._masks.pack([mask]), self._extent(size, frames)]

    def _decode_inputs(
        self, steps: Sequence[tuple[int, int, LogitMask]], length: int, frames: int
    ) -> list[Tensor]:
        fed = self._place.tensor([step[:2] for step in steps])
        masks = self._masks.pack([mask for *_, mask in steps])
        return [fed, masks, self._extent(self._padded(length, LENGTHS), frames)]

    def _extent(self, length: int, frames: int) -> Tensor:
        """An empty tensor, whose shape says how far to read each cache and so picks the graph."""
        return torch.empty((0, length, self._padded(frames, FRAMES)), device=self._place.device)

    def _padded(self, size: int, captured: Sequence[int]) -> int:
        if self._captured:
            return next(larger for larger in captured if larger >= size)
        return -(-size // 16) * 16

    def _project_step(self, states: Tensor, bias: Tensor) -> tuple[()]:
        kv, frames = self._kv[:, :, -1:], len(bias)
        kv.zero_()  # no mask would hide an earlier window's NaN
        self._cross_bias[-1].fill_(-torch.inf)[:frames].copy_(bias)
        for n, layer in enumerate(self._module.layers):
            for kind, new in enumerate(layer.encoder_attn.keys_and_values(states[None])):
                kv[n, kind, :, :, CONTEXT : CONTEXT + frames].copy_(new)
        return ()

    def _prefill_step(
        self, tokens: Tensor, picks: Tensor, mask: Tensor, extent: Tensor
    ) -> tuple[Tensor, Tensor]:
        positions = torch.arange(tokens.shape[1], device=tokens.device)[None]
        hidden = self._forward(slice(-1, None), tokens, positions, extent)
        logits = self._module.logits(hidden[0].index_select(0, picks))
        return logits[0], self._masks.apply(logits[1:], mask)[0]

    def _decode_step(self, fed: Tensor, masks: Tensor, extent: Tensor) -> tuple[Tensor]:
        hidden = self._forward(slice(len(fed)), fed[:, :1], fed[:, 1:], extent)
        return (self._masks.apply(self._module.logits(hidden[:, 0]), masks),)

    def _forward(self, rows: slice, tokens: Tensor, positions: Tensor, extent: Tensor) -> Tensor:
        _, length, frames = extent.shape
        future = torch.arange(length, device=tokens.device) > positions[:, None, :, None]
        self_bias = self._kv.new_zeros(future.shape).masked_fill_(future, -torch.inf)
        self_kv, cross_kv = self._kv[:, :, rows].split([CONTEXT, POOL_FRAMES], dim=4)
        cross_bias = self._cross_bias[rows, None, None, :frames]
        hidden, queries = self._module.forward(
            tokens, positions, self_kv, self_bias, cross_kv, cross_bias
        )
        aligned = torch.cat(queries, dim=1).index_select(1, self._aligned)
        self._queries[rows].scatter_(2, positions[:, None, :, None].expand_as(aligned), aligned)
        return hidden
