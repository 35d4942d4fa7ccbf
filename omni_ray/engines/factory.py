"""Chooses and loads the engine for a decoder: vLLM, torch or ONNX Runtime."""

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import MAX_BATCH, DecoderSpec, Engine, EngineOptions
from omni_ray.errors import ConfigError
from omni_ray.runtime import Runtime
from omni_ray.weights.formats import require_runnable


def load_engine(decoder: DecoderSpec, options: EngineOptions, runtime: Runtime) -> Engine:
    """Load the engine that the options name, or the best one for this device and model."""
    # Back ends are imported late, so that a process loads only the one that it runs.
    from omni_ray.engines.onnx.decoder_graph import unsupported
    from omni_ray.engines.runner import DeviceRunner, Runner
    from omni_ray.engines.scheduler import Scheduler

    if uses_vllm(options, runtime):
        return _vllm(decoder, options, runtime)
    require_runnable(decoder.checkpoint)
    obstacle = "it runs only on the CPU" if runtime.gpus else unsupported(decoder.config)
    if options.precision not in (None, "int8", "float32"):
        obstacle = obstacle or f"it has no {options.precision}"
    runner: Runner | DeviceRunner
    match options.required_engine or ("torch" if obstacle else "onnx"):
        case "torch":
            from omni_ray.engines.torch.runner import torch_runner

            runner = torch_runner(decoder, options, runtime)
        case _ if obstacle:
            raise ConfigError(f"the onnx engine cannot run '{decoder.checkpoint.name}': {obstacle}")
        case _:
            from omni_ray.engines.onnx.runner import OnnxRunner

            runner = OnnxRunner(decoder, options, runtime)
    return Scheduler(runner, runtime, options.max_batch or MAX_BATCH)


def check_quantisation(
    checkpoint: Checkpoint, options: EngineOptions, runtime: Runtime, decoder: tuple[str, ...]
) -> None:
    """Refuse what a thinker's engine cannot run. `decoder` are the prefixes of its tensors."""
    if runtime.stage == "thinker":
        require_runnable(checkpoint, on_vllm=decoder if uses_vllm(options, runtime) else ())


def uses_vllm(options: EngineOptions, runtime: Runtime) -> bool:
    if options.required_engine:
        return options.required_engine == "vllm"
    return bool(runtime.gpus or options.engine_args)


def _vllm(decoder: DecoderSpec, options: EngineOptions, runtime: Runtime) -> Engine:
    if options.kv_cache_tokens:
        raise ConfigError("on vllm, set engine_args.kv_cache_memory_bytes, not kv_cache_tokens")
    if options.parallel_gpus > runtime.gpus:
        reserved = f"the {runtime.stage}'s `num_gpus` is {runtime.gpus:g}"
        raise ConfigError(f"engine_args ask for {options.parallel_gpus} GPUs, and {reserved}")
    try:
        from omni_ray.engines.vllm.engine import VllmEngine
    except ModuleNotFoundError as error:
        if error.name != "vllm":
            raise
        raise ConfigError("install omni-ray[vllm], or set `engine: torch`") from None
    return VllmEngine(decoder, options, runtime)
