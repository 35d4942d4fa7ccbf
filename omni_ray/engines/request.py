"""One request's state in the `Scheduler`."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property

from omni_ray.engines.channel import Delivery
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.prompt_lookup import PromptLookup
from omni_ray.engines.sampling import Sampling
from omni_ray.runtime.pacing import TokenBundler
from omni_ray.runtime.priority import Priority, call_priority, call_progress


@dataclass(eq=False)
class Request:
    prompt: Prompt
    output: list[int]
    sampling: Sampling
    deliver: Callable[[Delivery], None]
    priority: Priority = field(default_factory=call_priority.get)
    report_progress: Callable[[], None] = field(default_factory=call_progress.get)
    arrived: float = field(default_factory=time.monotonic)
    cached: int = 0  # tokens of its prompt that the prefix cache has
    prefilled: int = 0  # tokens
    running: bool = False  # it has a KV cache
    decoding: bool = False
    finished: bool = False

    def __post_init__(self) -> None:
        self.stepped = self.arrived  # when it was last in a step
        self.bundler = TokenBundler(self.deliver, ends_clause=self.sampling.ends_clause)
        self.job = ExitStack()  # ends with the engine's work, however slow the reader

    @property
    def length(self) -> int:
        return len(self.prompt.tokens) + len(self.output)

    @cached_property
    def _lookup(self) -> PromptLookup:
        return PromptLookup(self.prompt.tokens)

    def draft(self, most: int) -> list[int]:
        """A guess at its next tokens, with room left for the one that follows them."""
        room = self.sampling.max_tokens - len(self.output) - 1
        return self._lookup.draft(self.output, min(most, room))

    def end(self, error: Exception | None) -> None:
        if not self.finished:
            self.finished = True
            self.bundler.flush()
            self.deliver(error)
