"""A KV cache outside any pool, for an encoder that streams and has its own attention."""

from torch import Tensor


class SequenceKVCache:
    """One request's KV cache. A forward pass that fails leaves its `length` as it was."""

    def __init__(self) -> None:
        self.length = 0
        self.layers: dict[int, Tensor] = {}

    def prefix(self, length: int) -> "SequenceKVCache":
        copy = SequenceKVCache()
        copy.length = length
        copy.layers = {layer: kv[:, :, :length].clone() for layer, kv in self.layers.items()}
        return copy

    def extended(self, layer: int, new: Tensor) -> Tensor:
        """Append to a layer's KV, and return all of it. Both are `[2, heads, tokens, size]`."""
        end, kv = self.length + new.shape[2], self.layers.get(layer, new[:, :, :0])
        if kv.shape[2] < end:
            larger = new.new_empty(*new.shape[:2], end + max(end // 4, 16), new.shape[3])
            larger[:, :, : self.length] = kv[:, :, : self.length]
            kv = self.layers[layer] = larger
        kv[:, :, self.length : end] = new
        return kv[:, :, :end]
