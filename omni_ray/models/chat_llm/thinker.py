"""A conversation in, a reply out."""

from collections.abc import Mapping
from contextlib import aclosing

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import DecoderSpec, EngineOptions
from omni_ray.engines.factory import load_engine
from omni_ray.engines.prompt import Prompt
from omni_ray.models.common.chat import ChatGenerator
from omni_ray.models.common.prompt_builder import PromptBuilder
from omni_ray.stages import Call, Chunks, Runtime


class ChatThinker:
    def __init__(
        self,
        checkpoint: Checkpoint,
        options: EngineOptions,
        templates: Mapping[str, str],
        runtime: Runtime,
    ) -> None:
        prompter = PromptBuilder(
            checkpoint, templates, enable_thinking=False
        )  # or it would be spoken
        engine = load_engine(
            DecoderSpec(checkpoint, checkpoint.json("config.json")), options, runtime
        )
        self._writer = ChatGenerator(checkpoint, prompter, engine)

    async def run(self, call: Call) -> Chunks:
        rendered = await self._writer.render(call)
        async with aclosing(self._writer.write(call, rendered, Prompt(rendered.tokens))) as chunks:
            async for chunk in chunks:
                yield chunk

    def check_health(self) -> None:
        self._writer.engine.check_health()
