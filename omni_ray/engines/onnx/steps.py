"""Runs a decoder graph over its KV caches. A step for the whole batch is one ONNX Runtime call."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort

from omni_ray.engines.onnx.cached_graph import CachedGraph
from omni_ray.engines.onnx.graph import FUSED, GraphBuilder, Inputs
from omni_ray.engines.onnx.kv_cache import BatchKVCache
from omni_ray.engines.onnx.shared_kv_cache import SharedKVCache
from omni_ray.payload import Array

INT8_CACHE: dict[str, Any] = {
    "k_quant_type": "PER_TENSOR",
    "v_quant_type": "PER_TENSOR",
    "kv_cache_bit_width": 8,
}


class FusedAttention:
    """Fused attention that appends to a cache in place. `name` tells a graph's caches apart.

    An int8 cache has no scales here, since the operator's are for the whole batch. The caller
    multiplies the queries by each row's key scales, and the result by its value scales.
    """

    def __init__(
        self,
        name: str,
        cache: BatchKVCache | SharedKVCache,
        heads: int,
        even: bool = False,
    ) -> None:
        """With `even`, every step has a padding token after its own.

        One token alone takes a kernel that rounds differently, which int8 magnifies. With the
        padding, prefill gives the very logits that decode gave, so a resumed reply is unchanged.
        """
        self.name, self.cache, self._heads = name, cache, heads
        self.padding = 1 if even else 0

    @property
    def is_int8(self) -> bool:
        return bool(self.cache.block.dtype == np.int8)

    def add_to(
        self,
        graph: GraphBuilder,
        layer: int,
        qkv: list[str],
        rotary: Sequence[str] = (),
        bias: str = "",
    ) -> str:
        """Attention over `[rows, tokens, width]`, in one part or as queries, keys and values."""
        if not self.padding:
            return self._attend(graph, layer, qkv, rotary, bias)
        # Our own decoders pad in `PackedAttention`. This is for a caller's dense graph.
        padded = [graph.op("Pad", x, graph.indices([0, 0, 0, 0, 1, 0])) for x in qkv]
        attended = self._attend(graph, layer, padded, rotary, bias)
        return graph.op("Slice", attended, *(graph.indices([n]) for n in (0, -1, 1)))

    def scored(self, graph: GraphBuilder, states: str) -> str:
        """The states of the tokens whose logits are wanted: each row's last."""
        return graph.op("Gather", states, graph.indices(-1), axis=1)

    def _attend(
        self, graph: GraphBuilder, layer: int, qkv: list[str], rotary: Sequence[str], bias: str
    ) -> str:
        name, pair = self.name, (2 * layer, 2 * layer + 1)
        scale = graph.tensor(np.ones(1, np.float32)) if self.is_int8 else ""
        return graph.op(
            "GroupQueryAttention",
            *[*qkv, "", ""][:3],
            *(f"{name}.past.{n}" for n in pair),
            *(f"{name}.last", f"{name}.longest", *(rotary or ("", "")), "", bias),
            *("", scale, scale, "", "", "fed"),
            also=[f"{name}.present.{n}" for n in pair],
            domain=FUSED,
            num_heads=self._heads,
            kv_num_heads=self.cache.block.shape[2],
            do_rotary=1 if rotary else 0,
            **(INT8_CACHE if self.is_int8 else {}),
        )

    def inputs(self) -> Inputs:
        name, (caches, _, heads, _, size) = self.name, self.cache.block.shape
        past = self.cache.block.dtype.type, ("rows", heads, f"{name}.capacity", size)
        counts: Inputs = {f"{name}.last": (np.int32, ["rows"]), f"{name}.longest": (np.int32, [])}
        return {**counts, **{f"{name}.past.{n}": past for n in range(caches)}}

    def outputs(self) -> dict[str, str]:
        return {(name := f"{self.name}.present.{n}"): name for n in range(len(self.cache.block))}


class DecoderSession:
    """A session bound to its KV caches. They all have the same keys, and only the first grows."""

    def __init__(
        self,
        graph: GraphBuilder | CachedGraph,
        attentions: Sequence[FusedAttention],
        inputs: Inputs,
        outputs: Mapping[str, str],
        threads: int,
    ) -> None:
        self._attentions, self._cache = attentions, attentions[0].cache
        caches = {name: name for attention in attentions for name in attention.outputs()}
        inputs = {**inputs, "fed": (np.int32, ["rows"])}  # how many of a row's tokens are real
        for attention in attentions:
            inputs = {**inputs, **attention.inputs()}
        self._session = graph.open(inputs, {**outputs, **caches}, threads)
        self._results = [it.name for it in self._session.get_outputs() if it.name not in caches]
        self._bound: tuple[object, ort.IOBinding] | None = None

    def span(self, keys: Sequence[Hashable]) -> list[Hashable]:
        """The keys of the contiguous rows that cover these. The others among them idle."""
        rows = [self._cache.row(key) for key in keys]
        return self._cache.keys[min(rows) : max(rows) + 1]

    def run(self, first: Hashable, fed: Sequence[int], inputs: Mapping[str, Array]) -> list[Array]:
        """Runs the rows from `first` on. Returns the graph's outputs."""
        row = self._cache.row(first)
        rows = slice(row, row + len(fed))
        counts, padding = np.array(fed, np.int32), self._attentions[0].padding
        attended = np.where(counts > 0, counts + padding, 0).astype(np.int32)
        values = {**inputs, "fed": attended}
        for attention in self._attentions:
            before = np.array(attention.cache.lengths[rows], np.int32)
            longest = int(before.max()) + max(fed) + padding
            attention.cache.reserve(longest)
            values[f"{attention.name}.last"] = np.maximum(before + attended - 1, 0)  # if unused
            values[f"{attention.name}.longest"] = np.array(longest, np.int32)
        binding = self._bind_caches(rows)
        for name, value in values.items():
            binding.bind_cpu_input(name, value)
        for name in self._results:
            binding.bind_output(name)
        self._session.run_with_iobinding(binding)
        self._cache.lengths[rows] = (self._cache.lengths[rows] + counts).tolist()
        outputs = binding.get_outputs_as_ortvaluevector()
        return [outputs[n].numpy().copy() for n in range(len(self._results))]

    def _bind_caches(self, rows: slice) -> ort.IOBinding:
        """Past and present are the same memory, so attention appends in place."""
        blocks = {attention.name: attention.cache.block[:, rows] for attention in self._attentions}
        addresses = [(views.ctypes.data, views.shape, views.strides) for views in blocks.values()]
        if self._bound is None or self._bound[0] != addresses:
            binding = self._session.io_binding()
            for name in self._results:  # outputs come back in the order of their first binding
                binding.bind_output(name)
            for name, views in blocks.items():
                for n, view in enumerate(views):
                    memory = ("cpu", 0, view.dtype, view.shape, view.ctypes.data)
                    binding.bind_input(f"{name}.past.{n}", *memory)
                    binding.bind_output(f"{name}.present.{n}", *memory)
            self._bound = addresses, binding
        return self._bound[1]
