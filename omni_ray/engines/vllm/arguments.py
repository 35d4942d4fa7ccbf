"""Turns a decoder, its options and its `Runtime` into vLLM's engine arguments."""

from typing import Any

from vllm.config import KVTransferConfig, StructuredOutputsConfig
from vllm.platforms import current_platform

from omni_ray.checkpoint import SHARD_INDEX, TOKENIZER_FILES, Checkpoint
from omni_ray.engines.base import DecoderSpec, EngineOptions
from omni_ray.engines.vllm import hidden_states
from omni_ray.errors import ConfigError
from omni_ray.runtime import Runtime
from omni_ray.weights.formats import CONFIG_FILES, is_weight, quantisation_of, require_runnable
from omni_ray.weights.safetensors import Weights

PROCESSORS = ("preprocessor", "video_preprocessor", "processor")
FILES = (*TOKENIZER_FILES, *CONFIG_FILES, SHARD_INDEX, *(f"{it}_config.json" for it in PROCESSORS))
CHUNKED, PREFILL_CHUNK = "enable_chunked_prefill", 1024  # tokens, while other requests run
GPU_MEMORY = 0.9
# With a cache of a given size, vLLM uses the utilization only to demand that much free memory.
# The plan has checked the fit, and other stages may have loaded on the card already.
PLANNED_GPU_MEMORY = 0.01
MEMORY_ARGS = {"gpu_memory_utilization", "kv_cache_memory_bytes", "num_gpu_blocks_override"}
# With any of these, the first worker would not see all of a step's hidden states in one piece.
SPLITS = ("pipeline_parallel_size", "decode_context_parallel_size", "prefill_context_parallel_size")
TAKEN = ("speculative_config", "kv_transfer_config", "kv_offloading_size", "enable_dbo")


def engine_arguments(
    decoder: DecoderSpec, options: EngineOptions, runtime: Runtime
) -> dict[str, Any]:
    """The arguments for `AsyncEngineArgs`. The config's `engine_args` override ours."""
    if options.precision == "int8":
        raise ConfigError("for int8 on vllm, use a quantised checkpoint")
    config, given = decoder.config.get("text_config") or decoder.config, options.engine_args
    states = {} if decoder.state_layer is None else _states(decoder.state_layer, given)
    _check_quantisation(decoder.checkpoint, given)
    arguments: dict[str, Any] = {
        "model": str(decoder.checkpoint.gather([*FILES, *decoder.checkpoint.safetensors()])),
        "dtype": options.precision or "auto",
        "max_model_len": min(options.context, config.get("max_position_embeddings", 2**31)),
        "max_num_seqs": options.max_batch,
        "generation_config": "vllm",  # the model's defaults are already in each request
        "enable_prompt_embeds": decoder.takes_media and not decoder.mrope,
        "allow_deprecated_quantization": True,  # which fbgemm's FP8 is
        "scheduling_policy": "priority",
        **decoder.vllm_args,
        **_memory(runtime, given),
    }
    if not options.prefix_tokens:
        arguments["enable_prefix_caching"] = False
    if options.parallel_gpus:
        arguments["distributed_executor_backend"] = "mp"  # on the GPUs that Serve reserved
    longest = given.get("max_model_len", arguments["max_model_len"])
    if isinstance(longest, int) and longest > PREFILL_CHUNK and given.get(CHUNKED) is not False:
        # Or one long prompt would fill every step until it is prefilled.
        arguments["long_prefill_token_threshold"] = PREFILL_CHUNK
        arguments["long_prefill_token_threshold_adaptive"] = True
    arguments |= given | states
    # Our grammars are in llguidance's dialect, which vLLM's other backends cannot read.
    structured = given.get("structured_outputs_config", {}) | {"backend": "guidance"}
    arguments["structured_outputs_config"] = StructuredOutputsConfig(**structured)
    compilation = arguments.get("compilation_config", {})
    if decoder.mrope and current_platform.is_cuda() and isinstance(compilation, dict):
        # Inductor would fuse the Q and K norms into M-RoPE, which changes Qwen3-Omni's speech.
        arguments["compilation_config"] = {"custom_ops": ["+rotary_embedding"], **compilation}
    return arguments


def _check_quantisation(checkpoint: Checkpoint, given: dict[str, Any]) -> None:
    """Refuse quantised tensors that no config describes. vLLM would cast them, with no scales."""
    require_runnable(checkpoint, on_vllm=("",))
    if quantisation_of(checkpoint) or given.keys() & {"quantization", "hf_overrides"}:
        return
    weights = Weights(checkpoint)
    for name in sorted(filter(is_weight, weights.stored_names)):
        if not weights.is_float(name):
            problem = f"{name} is quantised, and no quantization_config says how"
            raise ConfigError(f"in '{checkpoint.name}', {problem}")


def _memory(runtime: Runtime, given: dict[str, Any]) -> dict[str, Any]:
    if not runtime.gpus:
        return {}
    if not runtime.cache_bytes or MEMORY_ARGS & given.keys():
        return {"gpu_memory_utilization": GPU_MEMORY * runtime.gpu_memory}
    # vLLM then does not measure free memory, which moves as other stages load on the same card.
    return {
        "kv_cache_memory_bytes": runtime.cache_bytes,  # on each GPU
        "gpu_memory_utilization": PLANNED_GPU_MEMORY,
    }


def _states(layer: int, given: dict[str, Any]) -> dict[str, Any]:
    splits = [name for name in SPLITS if given.get(name, 1) != 1]
    for name in [*splits, *filter(given.get, TAKEN)]:
        advice = "; use tensor_parallel_size" if name in splits else ""
        raise ConfigError(f"the talker's hidden states cannot be had with {name}{advice}")
    connector = KVTransferConfig(
        kv_connector=hidden_states.StatesConnector.__name__,
        kv_connector_module_path=hidden_states.__name__,
        kv_role="kv_producer",
    )
    extra = {**given.get("additional_config", {}), hidden_states.STATE_LAYER: layer}
    return {"kv_transfer_config": connector, "additional_config": extra}
