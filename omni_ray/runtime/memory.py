"""What a model needs of a GPU's memory, and how much the GPU has."""

from dataclasses import dataclass

MIB, GIB = 2**20, 2**30
CUDA_CONTEXT = 600 * MIB  # for each process, outside torch's allocator


@dataclass(frozen=True)
class MemoryNeeds:
    """One model's needs in one stage. Sizes are bytes, on each GPU if it spans several."""

    weights: int
    working: int = 0  # activations and CUDA graphs at their peak, without the CUDA context
    stream_cache: int = 0  # the KV cache or other state of a typical stream
    typical_stream: str = ""  # what `stream_cache` assumes, such as "2,048 tokens"
    least_cache: int = 0  # with which it can run: for a language model, one whole context
    max_batch: int | None = None  # the streams that it computes at once, if that is bounded
    most_cache: int | None = None  # with which its streams wait only for a place in the batch
    # The config's own budget, which overrides the plan's: vLLM's `kv_cache_memory_bytes`,
    # or its `gpu_memory_utilization`.
    own_cache: int | None = None
    own_share: float | None = None
    least_streams: int = 1  # that may be admitted, if a stream can do without its cache


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_bytes() -> int | None:
    """The memory of the smallest GPU that this process sees, or None if it sees none."""
    import torch

    cards = map(torch.cuda.get_device_properties, range(gpu_count()))
    return min((card.total_memory for card in cards), default=None)


def gib(size: float) -> str:
    return f"{size / GIB:.1f} GiB"
