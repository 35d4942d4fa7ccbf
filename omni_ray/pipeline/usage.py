"""Counts what a request uses of each model: audio, characters and tokens.

An input counts in full once a model is given it, and an output as far as it came. Both are counted
outside a stage call's retries, so a call that another replica takes over is counted once.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from enum import StrEnum, auto

from omni_ray.messages import AudioChunk, DuplexText, ReplyChunk, TextInput
from omni_ray.payload import Payload
from omni_ray.rpc.protocol import Source


class Quantity(StrEnum):
    INPUT_AUDIO_SECONDS = auto()
    OUTPUT_AUDIO_SECONDS = auto()
    CHARACTERS = auto()  # that were to be spoken
    PROMPT_TOKENS = auto()
    COMPLETION_TOKENS = auto()


@dataclass
class UsageMeter:
    """One request's or session's totals, by the model's name. `on_add` sees each addition."""

    on_add: Callable[[str, Quantity, float], None] = lambda model, quantity, amount: None
    by_model: dict[str, dict[Quantity, float]] = field(default_factory=dict)

    def add(self, model: str, quantity: Quantity, amount: float) -> None:
        if amount > 0:
            self.by_model.setdefault(model, defaultdict(int))[quantity] += amount
            self.on_add(model, quantity, amount)

    def forward_to(self, other: "UsageMeter") -> None:
        """Add all this usage to another meter: what there is, and what is yet to come."""
        self.on_add = other.add
        for model, used in self.by_model.items():
            for quantity, amount in used.items():
                other.add(model, quantity, amount)

    def total(self, quantity: Quantity) -> float:
        return sum(used.get(quantity, 0) for used in self.by_model.values())


class CallMeter:
    """Counts the tokens or the audio of one stage call."""

    def __init__(self, usage: UsageMeter, model: str, counts_prompt: bool = True) -> None:
        self._usage, self._model, self._counts_prompt = usage, model, counts_prompt
        self._completion_tokens = 0

    def count_prompt(self, tokens: int) -> None:
        """Each replica that runs the call reports its prompt, and the last chunk does so again."""
        if tokens and self._counts_prompt:
            self._counts_prompt = False
            self._add(Quantity.PROMPT_TOKENS, tokens)

    def count(self, chunk: Payload) -> None:
        if isinstance(chunk, AudioChunk):
            self._add(Quantity.OUTPUT_AUDIO_SECONDS, len(chunk.audio) / chunk.sample_rate)
        elif isinstance(chunk, DuplexText):
            self._add(Quantity.PROMPT_TOKENS, chunk.prompt_tokens)
            self._add(Quantity.COMPLETION_TOKENS, len(chunk.tokens))
        elif isinstance(chunk, ReplyChunk):
            self.count_prompt(chunk.prompt_tokens)
            self._completion_tokens = chunk.output_tokens + len(chunk.tokens)

    def close(self) -> None:
        """A reply's tokens are added last, as a remote model corrects their count at its end."""
        self._add(Quantity.COMPLETION_TOKENS, self._completion_tokens)

    def _add(self, quantity: Quantity, amount: float) -> None:
        self._usage.add(self._model, quantity, amount)


async def counting_characters(text: Source, usage: UsageMeter, model: str) -> Source:
    async with aclosing(text):
        async for piece in text:
            usage.add(model, Quantity.CHARACTERS, len(TextInput.of(piece).text))
            yield piece
