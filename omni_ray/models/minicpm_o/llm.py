"""Qwen3 as an engine that also gives the talker each written token's last hidden state."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Sampling, sample
from omni_ray.engines.torch.incremental import DecodeContext, IncrementalDecoder
from omni_ray.models.minicpm_o import MiniOptions, weights
from omni_ray.models.minicpm_o.layout import Layout
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement
from omni_ray.stages import Runtime
from omni_ray.weights.quantisation import quantise

Row = int | Array  # a token, or a row of media
NOT_QWEN = (
    "model_type",
    "auto_map",
    "architectures",
    "audio_config",
    "vision_config",
    "tts_config",
)


@dataclass(eq=False)
class SpokenPrompt(Prompt):
    """A token's state is in `written` before the token is yielded. A stop token may have none."""

    banned: Array = field(default_factory=lambda: np.zeros(0, int))
    written: list[Array] = field(default_factory=list)


def build(config: dict[str, Any]) -> Any:
    return Qwen3ForCausalLM(Qwen3Config(**{k: v for k, v in config.items() if k not in NOT_QWEN}))


class Llm:
    def __init__(
        self, layout: Layout, options: MiniOptions, runtime: Runtime, banned: list[int]
    ) -> None:
        """`generate` never writes the `banned` tokens."""
        self.banned = banned
        precision, config = (
            options.engine.precision_on(runtime),
            layout.checkpoint.json("config.json"),
        )
        place = self._place = Placement.of(runtime, precision)
        model = weights.load(lambda: build(config), layout, place, "llm.")
        if precision == "int8":
            quantise(model)
        self._table = model.model.embed_tokens
        self.context: int = min(options.context, model.config.max_position_embeddings)
        self.vocabulary: int = model.config.vocab_size
        compiles = options.engine.compiles_on(runtime)
        self.stepper = IncrementalDecoder[Row](
            model.model, model.lm_head, self._embed, place, runtime, options.max_batch, compiles
        )
        self.stepper.warm_up(0)

    async def generate(
        self, prompt: Prompt, sampling: Sampling, emitted: Sequence[int] = ()
    ) -> AsyncGenerator[list[int], None]:
        spoken = prompt if isinstance(prompt, SpokenPrompt) else None
        context, output, fresh = (
            DecodeContext([*rows_of(prompt), *emitted]),
            list(emitted),
            list[int](),
        )

        def choose(logits: Array) -> int:
            logits[self.banned] = -np.inf
            if spoken:
                logits[spoken.banned] = -np.inf
            return sample(logits, sampling, prompt.tokens, output, "thinker")

        while True:
            wanted = len(output) - len(spoken.written) if spoken else 0
            token, states = await self.stepper.step(context, choose, wanted)
            if spoken:
                spoken.written += states
            if fresh:
                yield fresh
            if sampling.complete(output):
                return
            if token in sampling.stop_tokens:
                yield [token]
                return
            output.append(token)
            context.unread, fresh = [token], [token]

    def check_health(self) -> None:
        self.stepper.check_health()

    def _embed(self, rows: Sequence[Row]) -> torch.Tensor:
        tokens = [row if isinstance(row, int) else 0 for row in rows]
        embedded: torch.Tensor = self._table(self._place.exact(tokens))
        if media := [n for n, row in enumerate(rows) if not isinstance(row, int)]:
            embedded[media] = self._place.floats(np.array([rows[n] for n in media]))
        return embedded


def rows_of(prompt: Prompt) -> list[Row]:
    rows: list[Row] = list(prompt.tokens)
    for media in prompt.media:
        rows[media.start : media.start + len(media.rows)] = media.rows
    return rows
