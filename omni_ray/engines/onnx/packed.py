"""Packed steps: a decoder graph computes a list of tokens, with no padding between requests.

Only fused attention needs a dense `[rows, tokens]` block, over a contiguous span of the KV cache's
rows. So each layer gathers the tokens into that block, and gathers the results back.
"""

from collections.abc import Sequence

import numpy as np

from omni_ray.engines.onnx.graph import GraphBuilder, Inputs
from omni_ray.engines.onnx.steps import FusedAttention
from omni_ray.payload import Array

TO_SPAN, FROM_SPAN, SCORED = "to_span", "from_span", "scored"


class PackedAttention(FusedAttention):
    """Takes and gives `[tokens, width]`. Rows that are not fed cost next to nothing."""

    def add_to(
        self,
        graph: GraphBuilder,
        layer: int,
        qkv: list[str],
        rotary: Sequence[str] = (),
        bias: str = "",
    ) -> str:
        dense = [graph.op("Gather", x, TO_SPAN) for x in qkv]
        return graph.op("GatherND", self._attend(graph, layer, dense, rotary, bias), FROM_SPAN)

    def scored(self, graph: GraphBuilder, states: str) -> str:
        return graph.op("Gather", states, SCORED)

    def inputs(self) -> Inputs:
        return {
            **super().inputs(),
            TO_SPAN: (np.int64, ["rows", "columns"]),
            FROM_SPAN: (np.int64, ["tokens", 2]),
            SCORED: (np.int64, ["scored"]),
        }

    def indices(self, fed: Sequence[int], scored: Sequence[int]) -> dict[str, Array]:
        """The inputs for a step that feeds each row so many tokens, packed in the rows' order."""
        is_token = np.arange(max(fed) + self.padding) < np.array(fed)[:, None]
        to_span = np.zeros(is_token.shape, np.int64)  # any token will do as padding
        to_span[is_token] = np.arange(sum(fed))
        return {TO_SPAN: to_span, FROM_SPAN: np.argwhere(is_token).copy(), SCORED: np.array(scored)}
