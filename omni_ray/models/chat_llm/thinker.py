"""The chat LLM's thinker: applies the chat template, and streams the reply."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import EngineOptions
from omni_ray.engines.factory import load_engine
from omni_ray.engines.prompt import Prompt
from omni_ray.messages import ChatOptions, EncodedMedia, ReplyChunk, Stream
from omni_ray.models.chat_llm.decoder import decoder_of
from omni_ray.models.common.chat import ChatGenerator
from omni_ray.models.common.prompt_builder import PromptBuilder
from omni_ray.stages import Call, Runtime, Thinker


class ChatThinker(Thinker):
    """Text only. It resumes from the tokens that were emitted, and needs no other state."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        options: EngineOptions,
        templates: Mapping[str, str],
        runtime: Runtime,
    ) -> None:
        caches = bool(options.prefix_tokens)
        # Reasoning is never shown, and a caller would wait through it.
        builder = PromptBuilder(checkpoint, templates, caches=caches, enable_thinking=False)
        engine = load_engine(decoder_of(checkpoint), options, runtime)
        self._generator = ChatGenerator(checkpoint, builder, engine, by_clause=True)

    async def chat(
        self, call: Call, options: ChatOptions, media: AsyncIterator[EncodedMedia]
    ) -> Stream[ReplyChunk]:
        rendered = await self._generator.render(call)
        async with aclosing(
            self._generator.generate(call, rendered, Prompt(rendered.tokens))
        ) as reply:
            async for chunk in reply:
                yield chunk

    def check_health(self) -> None:
        self._generator.engine.check_health()
