"""The thinker's Qwen3, as an `Engine` that also keeps the hidden states that the talker needs."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Bias, Sampling, draw_for
from omni_ray.engines.torch.incremental import DecodeContext, IncrementalDecoder
from omni_ray.models.minicpm_o import MiniOptions, weights
from omni_ray.models.minicpm_o.layout import MiniLayout
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement
from omni_ray.stages import Runtime
from omni_ray.weights.quantisation import quantise

ThinkerRow = int | Array  # a token, or a media embedding
NOT_QWEN = "model_type", "auto_map", "architectures", "audio_config", "vision_config", "tts_config"


@dataclass(eq=False)
class SpokenPrompt(Prompt):
    """Collects each token's hidden state before it is yielded. A stop token may have none."""

    banned: Array = field(default_factory=lambda: np.zeros(0, int))
    hidden_states: list[Array] = field(default_factory=list)


def build(config: dict[str, Any]) -> Any:
    return Qwen3ForCausalLM(Qwen3Config(**{k: v for k, v in config.items() if k not in NOT_QWEN}))


class MiniLlm:
    def __init__(
        self, layout: MiniLayout, options: MiniOptions, runtime: Runtime, banned: list[int]
    ) -> None:
        self.banned = banned  # tokens that `generate` never samples
        precision = options.engine.precision_on(runtime)
        config = layout.checkpoint.json("config.json")
        device = self._device = Placement.of(runtime, precision)
        model = weights.load(lambda: build(config), layout, device, "llm.")
        if precision == "int8":
            quantise(model)
        self._table = model.model.embed_tokens
        self.vocabulary: int = model.config.vocab_size
        compiles = options.engine.compiles_on(runtime)
        self.decoder = IncrementalDecoder[ThinkerRow](
            model.model,
            model.lm_head,
            self._embed,
            device,
            runtime,
            options.max_batch,
            compiles,
            prefix_tokens=options.prefix_tokens,
        )
        self.decoder.warm_up(0)
        self.context: int = min(options.context, self.decoder.context)

    async def generate(
        self, prompt: Prompt, sampling: Sampling, emitted: Sequence[int] = ()
    ) -> AsyncGenerator[list[int], None]:
        # A token loop beside engines.scheduler, whose sequences cannot take new input midway.
        # Duplex needs that, and one decoder lets chat and duplex share their weights and batches.
        spoken = prompt if isinstance(prompt, SpokenPrompt) else None
        context = DecodeContext([*rows_of(prompt), *emitted], keys=prompt.cache_keys)
        output, unsent = list(emitted), list[int]()  # a token waits a step for its hidden state
        biases = [Bias(self.banned), *([Bias(spoken.banned)] if spoken else [])]
        while True:
            missing = len(output) - len(spoken.hidden_states) if spoken else 0
            draw = draw_for(sampling, prompt.tokens, output, "thinker", biases)
            token, states = await self.decoder.step(context, draw, missing)
            if spoken:
                spoken.hidden_states += states
            if unsent:
                yield unsent
            if sampling.complete(output):
                return
            if sampling.logprobs:
                sampling.logprobs.record(len(output), token)
            if token in sampling.stop_tokens:
                yield [token]
                return
            output.append(token)
            context.pending, unsent = [token], [token]

    def check_health(self) -> None:
        self.decoder.check_health()

    def _embed(self, rows: Sequence[ThinkerRow]) -> torch.Tensor:
        tokens = [row if isinstance(row, int) else 0 for row in rows]
        embedded: torch.Tensor = self._table(self._device.tensor(tokens))
        if media := [n for n, row in enumerate(rows) if not isinstance(row, int)]:
            given = self._device.floats(np.array([rows[n] for n in media]))
            embedded[self._device.tensor(media)] = given
        return embedded


def rows_of(prompt: Prompt) -> list[ThinkerRow]:
    """The prompt's tokens, with media embeddings in place of their placeholders."""
    rows: list[ThinkerRow] = list(prompt.tokens)
    for media in prompt.media:
        rows[media.start : media.start + len(media.rows)] = media.rows
    return rows
