"""The protocols of a model under the `Scheduler`. Only the scheduler's thread calls one."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Draw
from omni_ray.payload import Array


class Runner(Protocol):
    """A model with one KV cache for each key."""

    context: int
    vocabulary: int
    prefill_tokens: int  # the largest chunk of a prefill, so that running streams keep moving

    def recall(self, key: Hashable, prompt: Prompt) -> int:
        """Start a KV cache from the prefix cache. Returns how many tokens were found there."""

    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Array:
        """Append a prompt's next tokens to one cache, new or not. Returns the last logits."""

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Array]:
        """Append one token to each of these caches. Returns their logits, in order."""

    def release(self, key: Hashable) -> None:
        """Free the cache, if there is one."""


@runtime_checkable
class BudgetedRunner(Protocol):
    """A runner whose KV caches share a budget."""

    kv_tokens: int  # the budget

    def cached(self, prompt: Prompt) -> int:
        """How many tokens `recall` would find."""

    def reserve(self, key: Hashable, prompt: Prompt, tokens: int) -> bool:
        """Make room for a cache of so many tokens in all, or return False if there is none.

        A prefix that a new cache shares with others takes no more room.
        """


@runtime_checkable
class SpeculativeRunner(Protocol):
    """A runner that checks drafts. Their logits are those that `decode` would give, one by one."""

    speculates: bool

    def verify(self, tokens: Mapping[Hashable, Sequence[int]]) -> Sequence[Array]:
        """Append each cache's tokens to it. Returns, in order, their `[tokens, vocabulary]`."""

    def truncate(self, key: Hashable, length: int) -> None:
        """Take back a cache's rejected drafts, so that it has this many tokens."""


@runtime_checkable
class DeviceRunner(BudgetedRunner, Protocol):
    """A `Runner` whose logits stay on its device.

    A step that fails, as when memory runs out, must leave each cache as it was.
    """

    context: int
    vocabulary: int
    prefill_tokens: int

    def recall(self, key: Hashable, prompt: Prompt) -> int: ...

    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Any: ...

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Any]: ...

    def sample(self, logits: Mapping[Hashable, Any], draws: Sequence[Draw]) -> list[int]:
        """Sample from each key's row of logits, and copy only the tokens to the host."""

    def release(self, key: Hashable) -> None: ...
