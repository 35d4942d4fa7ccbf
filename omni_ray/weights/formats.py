"""Names a checkpoint's quantisation, and refuses those that we cannot run. No weights are read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from omni_ray.checkpoint import SHARD_INDEX, Checkpoint
from omni_ray.errors import ConfigError

MODELOPT_FILE = "hf_quant_config.json"
# Older tools describe their work in a file of their own, and not in config.json.
OWN_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
CONFIG_FILES = (MODELOPT_FILE, "quantization_config.json", *OWN_FILES)
TITLES = {
    "gptq": "GPTQ",
    "awq": "AWQ",
    "mxfp4": "MXFP4",
    "mxfp8": "MXFP8",
    "auto-round": "AutoRound",
    "exl2": "EXL2",
    "exl3": "EXL3",
    "hqq": "HQQ",
}
MLX = "MLX"
# Tensors beside a layer's weight, or in its place, that mean it is not plain FP8 with a scale.
MARKS = {
    "qweight": "GPTQ or AWQ",
    "weight_global_scale": "NVFP4",
    "weight_scale_2": "NVFP4",
    "weight_packed": "packed integers",
    "weight_zero_point": "zero points",
    "pre_quant_scale": "smoothed activations",
    "weight.absmax": "bitsandbytes",
    "SCB": "bitsandbytes",
    "scales": MLX,
}
SCALES = ("_scale_inv", "_scale")  # after a weight's name; whatever the name, it multiplies
# What remains of an FP8 layer after dequantising. We keep activations and KV caches in floats.
FP8_EXTRAS = (
    *(f".weight{scale}" for scale in SCALES),
    *(f"_proj{scale}" for scale in SCALES),  # of experts that are stored fused
    *(f".{kind}_scale" for kind in ("input", "activation", "output", "k", "v", "q", "kv")),
    ".input_scale_ub",
)
ADVICE = "use an unquantised or FP8 checkpoint"


@dataclass(frozen=True)
class Quantisation:
    name: str
    readable: bool = False  # by our own loaders, which dequantise it
    block: tuple[int, ...] | None = None  # the rows and columns that share a scale


def quantisation_of(checkpoint: Checkpoint) -> Quantisation | None:
    """What a checkpoint's config files say of its weights."""
    try:
        settings = quantization_config(checkpoint)
        return _identify(settings) if settings else None
    except (AttributeError, TypeError, ValueError) as error:
        problem = f"cannot read the quantisation config of '{checkpoint.name}'"
        raise ConfigError(f"{problem}: {error}") from None


def require_runnable(checkpoint: Checkpoint, on_vllm: tuple[str, ...] = ()) -> None:
    """Refuse a quantisation that we cannot read, unless only vLLM will read it.

    `on_vllm` are the prefixes of the tensors that vLLM loads. A checkpoint in one file has no
    index to show the others, so `Weights` judges them as they load.
    """
    found = quantisation_of(checkpoint)
    if not found or found.readable:
        return
    problem = f"'{checkpoint.name}' is quantised with {found.name}"
    if found.name == MLX:
        raise ConfigError(f"{problem}, which no engine here runs; {ADVICE}")
    if not on_vllm:
        raise ConfigError(f"{problem}, which only vLLM could run, and it is not on vLLM; {ADVICE}")
    marks = (*(f".{mark}" for mark in MARKS), *(f".weight{scale}" for scale in SCALES))
    for name in checkpoint.optional_json(SHARD_INDEX).get("weight_map", ()):
        if name.endswith(marks) and not name.startswith(on_vllm):
            raise ConfigError(f"{problem} in a part that vLLM does not run ({name}); {ADVICE}")


def is_weight(name: str) -> bool:
    """Whether a tensor is of the kind that gets quantised. A mask, say, may be integers."""
    return name.endswith(("weight", "_proj"))


def quantization_config(checkpoint: Checkpoint) -> Any:
    """A checkpoint's quantisation settings, wherever it keeps them, or None."""
    config = checkpoint.optional_json("config.json")
    if "bits" in (config.get("quantization") or ()):
        return {"quant_method": MLX}
    for part in (config, *(value for value in config.values() if isinstance(value, dict))):
        if settings := part.get("quantization_config") or part.get("compression_config"):
            return settings
    if file := next((file for file in CONFIG_FILES if file in checkpoint.files), None):
        settings = checkpoint.json(file)
        return {"quant_method": OWN_FILES.get(file)} | (settings.get("quantization") or settings)
    return None


def _identify(settings: Mapping[str, Any]) -> Quantisation:
    method = str(settings.get("quant_method") or "")
    modelopt = settings.get("quantization") or settings
    if method.startswith("modelopt") or "quant_algo" in modelopt:
        algorithm = modelopt.get("quant_algo")  # none, if it is only for the KV cache
        readable = algorithm in (None, "FP8", "FP8_PER_CHANNEL_PER_TOKEN")
        return Quantisation(f"ModelOpt {algorithm or 'FP8'}", readable)
    if method in ("fp8", "fbgemm_fp8"):
        return Quantisation("FP8", True, _block(settings.get("weight_block_size")))
    if method == "compressed-tensors":
        return _compressed_tensors(settings)
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        method = "bitsandbytes"
    return Quantisation(TITLES.get(method.lower(), method) or "a method that it does not name")


def _compressed_tensors(settings: Mapping[str, Any]) -> Quantisation:
    groups = (settings.get("config_groups") or {}).values()
    schemes = [group["weights"] for group in groups if group.get("weights")]
    kinds = set(map(_number_type, schemes))
    blocks = {_block(scheme.get("block_structure")) for scheme in schemes} - {None}
    if settings.get("transform_config"):
        kinds.add("rotated weights")
    if (settings.get("sparsity_config") or {}).get("format", "dense") != "dense":
        kinds.add("sparse weights")
    if len(blocks) > 1:
        kinds.add("unlike blocks")
    name = f"compressed-tensors {' and '.join(sorted(kinds))}".strip()
    return Quantisation(name, kinds <= {"FP8"}, next(iter(blocks), None))


def _number_type(scheme: Mapping[str, Any]) -> str:
    bits, group = scheme.get("num_bits", 8), scheme.get("group_size")
    if scheme.get("type") != "float":
        return f"INT{bits}"
    if scheme.get("strategy") in ("group", "tensor_group"):
        return f"{'MX' if group == 32 else 'NV' if bits == 4 else 'grouped '}FP{bits}"
    return f"FP{bits}"


def _block(sizes: Any) -> tuple[int, ...] | None:
    if not sizes:
        return None
    if len(block := tuple(map(int, sizes))) != 2 or min(block) < 1:
        raise ValueError(f"{sizes} is not a block size")
    return block
