"""The `Engine` interface, its options, and the description of the decoder that it runs."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import Field, StrictBool, model_validator

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Count, Settings
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Sampling
from omni_ray.errors import ConfigError
from omni_ray.runtime import Runtime

Precision = Literal["int8", "float32", "bfloat16", "float16"]
MAX_BATCH = 16  # by default, on our own scheduler
RUNNING_BATCHES = 2  # so many may hold a KV cache: a full one, and those that have overtaken it
PrefixTokens = Annotated[int, Field(ge=0, strict=True)]  # cached, besides the longest prompt
PREFIX_TOKENS = 4096


class EngineOptions(Settings):
    """A language model's options in the config."""

    engine: Literal["onnx", "torch", "vllm"] | None = None
    engine_args: dict[str, Any] = {}  # passed to vLLM unchanged
    precision: Precision | None = None
    weight_bits: Literal[4, 8] = 8  # on the onnx engine, in int8
    prompt_lookup: StrictBool | None = None  # by default, on the onnx engine
    context: Count = 8192  # or the model's own, if that is less
    max_batch: Count | None = None
    prefix_tokens: PrefixTokens = PREFIX_TOKENS
    compile: StrictBool | None = None  # CUDA graphs; by default, on a GPU
    kv_cache_tokens: Count | None = None  # the budget of the running requests' KV caches

    @model_validator(mode="after")
    def _check_engine_args(self) -> Self:
        if self.engine_args and self.engine not in (None, "vllm"):
            raise ValueError(f"engine_args are for vllm, and the engine is {self.engine}")
        may_be_onnx = self.engine in (None, "onnx") and not self.engine_args
        if self.prompt_lookup and not may_be_onnx:
            raise ValueError("prompt_lookup is for the onnx engine")
        if self.weight_bits == 4 and not (may_be_onnx and self.precision in (None, "int8")):
            raise ValueError("weight_bits 4 is for the onnx engine, with its precision of int8")
        for name in ("tensor_parallel_size", "pipeline_parallel_size"):
            if type(size := self.engine_args.get(name, 1)) is not int or size < 1:
                raise ValueError(f"engine_args.{name} must be a whole number from 1")
        return self

    @property
    def required_engine(self) -> Literal["onnx", "torch", "vllm"] | None:
        """The one that is named, or the only one that has the options that are set."""
        return self.engine or ("onnx" if self.weight_bits == 4 or self.prompt_lookup else None)

    @property
    def parallel_gpus(self) -> int:
        """The GPUs that tensor and pipeline parallelism need, or 0 without them."""
        size = self.engine_args.get
        gpus: int = size("tensor_parallel_size", 1) * size("pipeline_parallel_size", 1)
        return gpus if gpus > 1 else 0

    def kv_budget(self, context: int) -> int:
        """In tokens. By default, a request that fills its context leaves as much to the others."""
        return self.kv_cache_tokens or 2 * context

    def compiles_on(self, runtime: Runtime) -> bool:
        return bool(runtime.gpus) if self.compile is None else self.compile

    def precision_on(self, runtime: Runtime) -> Precision:
        if runtime.gpus and self.precision == "int8":
            raise ConfigError("precision int8 is for the CPU; on a GPU, use a quantised checkpoint")
        return self.precision or ("bfloat16" if runtime.gpus else "int8")


@dataclass(frozen=True)
class DecoderSpec:
    """A causal language model. It may be one part of a larger checkpoint."""

    checkpoint: Checkpoint
    config: Mapping[str, Any]
    names: Mapping[str, str] = field(default_factory=dict)  # tensor prefixes; see `Weights`
    build: Callable[[], Any] | None = None  # a module with `model` and `lm_head`, for a part
    takes_media: bool = False
    mrope: bool = False  # its positions have three axes: time, height and width
    state_layer: int | None = None  # `Prompt.states` are the input of this layer
    vllm_args: Mapping[str, Any] = field(default_factory=dict)


class Engine(Protocol):
    """Generates tokens for many requests at once."""

    context: int
    vocabulary: int

    def generate(
        self, prompt: Prompt, sampling: Sampling, emitted: Sequence[int] = ()
    ) -> AsyncGenerator[list[int], None]:
        """Yield the tokens after `emitted`, a stop token included. Closing aborts the request."""

    def check_health(self) -> None: ...
