"""Sizes of weights from a module's skeleton, and the memory of a language model on any engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt

from omni_ray.config import Settings, parse
from omni_ray.engines.base import MAX_BATCH, EngineOptions
from omni_ray.engines.factory import uses_vllm
from omni_ray.engines.prefix_cache import most_cached
from omni_ray.engines.torch.tuning import GRAPHED_TOKENS_BY_COPYING
from omni_ray.models.common.quantised_size import QuantisedSize
from omni_ray.runtime import Runtime
from omni_ray.runtime.memory import GIB, MIB, MemoryNeeds
from omni_ray.weights.modules import skeleton

Build = Callable[[], Any]
CHAT_TOKENS = 2048  # a typical conversation, with its reply
PREFILL_TOKENS = 2048  # the most in one step
BLOCK_SLACK = 256  # tokens: a pool has whole blocks, and keeps one for padding
TORCH_GRAPHS, VLLM_GRAPHS, NCCL_BUFFERS = 400 * MIB, GIB, GIB
VLLM_BATCH = 128  # its default
# vLLM's arguments whose effect on memory we do not work out. With one, vLLM profiles its own.
UNPLANNED_ARGS = (
    "model",
    "hf_overrides",
    "speculative_config",
    "enable_lora",
    "data_parallel_size",
    "decode_context_parallel_size",
    "num_gpu_blocks_override",
    "offload_group_size",
)


class _VllmMemoryArgs(Settings):
    """The `engine_args` that the plan counts."""

    model_config = ConfigDict(extra="ignore")

    gpu_memory_utilization: Annotated[float, Field(gt=0, le=1)] | None = None
    kv_cache_memory_bytes: NonNegativeInt | None = None
    cpu_offload_gb: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    quantization: str | None = None
    dtype: str | None = None
    kv_cache_dtype: str = "auto"
    max_model_len: int | str | None = None
    max_num_seqs: PositiveInt | None = None
    max_num_batched_tokens: PositiveInt | None = None
    enforce_eager: bool | None = None
    tensor_parallel_size: int = 1
    pipeline_parallel_size: int = 1


def float_bytes(precision: str | None) -> int:
    """The size of an activation. With int8, whatever is not quantised is float32."""
    return 4 if precision in ("int8", "float32", "float") else 2


def weight_bytes(build: Build, each: int, quantised: QuantisedSize | None = None) -> int:
    """The size of a module's parameters, at `each` bytes for those that are not quantised."""
    total = 0.0
    for name, tensor in skeleton(build).named_parameters():
        size = quantised and quantised.bytes_of(name, tensor.dim())
        total += tensor.numel() * (size or each)
    return round(total)


@dataclass(frozen=True)
class DecoderShape:
    """The sizes that decide a transformer decoder's KV cache and activations."""

    config: Any  # from transformers
    float_bytes: int

    def cache_bytes(self, tokens: int, each: int | None = None, tensor_parallel: int = 1) -> int:
        """One sequence's KV cache, at `each` bytes a number."""
        config, heads = self.config, self.config.num_attention_heads
        if rank := self._get("kv_lora_rank"):  # latent attention, which every GPU holds whole
            width = rank + config.qk_rope_head_dim
        else:
            kv_heads = max((self._get("num_key_value_heads") or heads) // tensor_parallel, 1)
            width = 2 * kv_heads * (self._get("head_dim") or config.hidden_size // heads)
        token, total = width * (each or self.float_bytes), 0
        for kind in self._get("layer_types") or ["full_attention"] * config.num_hidden_layers:
            if kind == "sliding_attention":
                total += token * min(tokens, config.sliding_window)
            elif kind == "linear_attention":  # a float32 state, whatever the length
                state = config.linear_key_head_dim * config.linear_value_head_dim
                total += 4 * config.linear_num_value_heads * state // tensor_parallel
            elif "attention" in kind:
                total += token * tokens
        return total

    def activation_bytes(self, batch: int, tokens: int = PREFILL_TOKENS) -> int:
        """The peak of a step: a layer's activations, and the sampler's copies of the logits."""
        hidden: int = self.config.hidden_size
        inner: int = self._get("intermediate_size") or 4 * hidden
        if experts := self._get("num_experts_per_tok"):
            inner = experts * (hidden + (self._get("moe_intermediate_size") or inner))
        logits: int = 32 * batch * self.config.vocab_size
        return tokens * (12 * hidden + 4 * inner) * self.float_bytes + logits

    def expert_bytes(self) -> int:
        """The weights of the experts that one token uses in a layer."""
        inner = self._get("moe_intermediate_size") or self._get("intermediate_size") or 0
        experts = self._get("num_experts_per_tok") or 0
        return int(experts * 3 * inner * self.config.hidden_size * self.float_bytes)

    def _get(self, name: str) -> Any:
        return getattr(self.config, name, None)


def decoder_memory(
    shape: DecoderShape, weights: int, context: int, typical: int, max_batch: int, kept: int = 0
) -> MemoryNeeds:
    """A decoder on our own token loops. `kept` tokens of KV cache are outside its pool."""
    typical = min(typical, context)
    working = TORCH_GRAPHS + shape.activation_bytes(max_batch) + (kept and shape.cache_bytes(kept))
    working += GRAPHED_TOKENS_BY_COPYING * shape.expert_bytes()  # on GPUs without a grouped matmul
    stream, least = shape.cache_bytes(typical), shape.cache_bytes(context + BLOCK_SLACK)
    return MemoryNeeds(weights, working, stream, f"{typical:,} tokens", least, max_batch)


def engine_memory(
    build: Build,
    config: Any,
    options: EngineOptions,
    runtime: Runtime,
    quantization: Mapping[str, Any] | None,
    typical: int = CHAT_TOKENS,
) -> MemoryNeeds | None:
    """A decoder on the engine that its options choose. `config` is its text config."""
    context = min(options.context, getattr(config, "max_position_embeddings", options.context))
    if uses_vllm(options, runtime):
        return _vllm_memory(build, config, options, quantization, context, typical)
    precision = options.precision_on(runtime)
    shape = DecoderShape(config, float_bytes(precision))
    # These engines widen a quantised checkpoint as they load it.
    quantised = QuantisedSize.with_scales(options.weight_bits) if precision == "int8" else None
    weights = weight_bytes(build, shape.float_bytes, quantised)
    batch = options.max_batch or MAX_BATCH
    kept = most_cached(options.prefix_tokens, context)
    return decoder_memory(shape, weights, context, typical, batch, kept)


def _vllm_memory(
    build: Build,
    config: Any,
    options: EngineOptions,
    quantization: Mapping[str, Any] | None,
    context: int,
    typical: int,
) -> MemoryNeeds | None:
    args = parse(_VllmMemoryArgs, options.engine_args, "engine_args")
    if not quantization and args.quantization:
        quantization = {"quant_method": args.quantization}
    quantised = QuantisedSize.of(quantization) if quantization else None
    longest = args.max_model_len or context
    if not isinstance(longest, int) or longest < 1:  # vLLM then takes as much as fits
        return None
    if (quantization and not quantised) or any(map(options.engine_args.get, UNPLANNED_ARGS)):
        return None
    shape = DecoderShape(config, float_bytes(args.dtype or options.precision))
    weights = weight_bytes(build, shape.float_bytes, quantised) // (options.parallel_gpus or 1)
    batch = args.max_num_seqs or options.max_batch or VLLM_BATCH
    working = shape.activation_bytes(batch, args.max_num_batched_tokens or PREFILL_TOKENS)
    working += 0 if args.enforce_eager else VLLM_GRAPHS
    working += NCCL_BUFFERS if options.parallel_gpus else 0
    each = 1 if args.kv_cache_dtype.startswith("fp8") else None

    def cache(tokens: int) -> int:
        whole = shape.cache_bytes(tokens, each, args.tensor_parallel_size)
        return whole // args.pipeline_parallel_size

    typical = min(typical, longest)
    return MemoryNeeds(
        max(weights - round(args.cpu_offload_gb * GIB), 0),
        working,
        cache(typical),
        f"{typical:,} tokens",
        cache(longest + BLOCK_SLACK),
        batch,
        own_cache=args.kv_cache_memory_bytes or None,
        own_share=args.gpu_memory_utilization,
    )
