"""The interface of a token loop, and the choice of one."""

from collections.abc import AsyncGenerator, Sequence
from typing import Literal, Protocol

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Count, Settings
from omni_ray.engines.sampling import Sampling
from omni_ray.errors import ConfigError
from omni_ray.stages import Runtime


class EngineOptions(Settings):
    engine: Literal["onnx", "torch"] | None = None
    precision: Literal["int8", "float32"] = "int8"
    context: Count = 8192  # or the model's own, if that is less
    max_batch: Count = 16


class Engine(Protocol):
    context: int
    vocabulary: int

    def generate(
        self, prompt: Sequence[int], sampling: Sampling, emitted: Sequence[int] = ()
    ) -> AsyncGenerator[list[int], None]:
        """Yield the tokens that follow `emitted`, a stop token included, as they are ready.

        Closing the generator ends the work.
        """

    def check_health(self) -> None: ...


def load_engine(checkpoint: Checkpoint, options: EngineOptions, runtime: Runtime) -> Engine:
    # Imported here so that the gateway can read EngineOptions without any of them.
    from omni_ray.engines.decoder_graph import unsupported
    from omni_ray.engines.onnx_runner import OnnxRunner
    from omni_ray.engines.scheduler import Runner, Scheduler

    obstacle = unsupported(checkpoint.json("config.json"))
    if options.engine == "onnx" and obstacle:
        raise ConfigError(f"the onnx engine cannot run '{checkpoint.name}': {obstacle}")
    runner: Runner
    if options.engine == "torch" or obstacle:
        from omni_ray.engines.torch_runner import TorchRunner

        runner = TorchRunner(checkpoint, options, runtime)
    else:
        runner = OnnxRunner(checkpoint, options, runtime)
    return Scheduler(runner, runtime, options.max_batch)
