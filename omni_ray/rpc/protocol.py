"""The wire protocol of a stage call, whatever carries it.

Both directions have a flow-control window: a sender stops once it is `WINDOW` ahead of what the
other side has acknowledged. So a slow client slows every stage, and nothing piles up.
"""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from omni_ray.payload import BULK, Payload

WINDOW = 64
REUSED = "reused"  # marks an input whose bulk the gateway holds anyway, so waiting frees nothing
Source = AsyncGenerator[Mapping[str, Any], None]  # a call's inputs: messages, or plain mappings


def weight(chunk: Payload) -> int:
    """A chunk's share of the window. Four with audio or large tensors fill it, or 64 without."""
    size = sum(value.nbytes for value in chunk.values() if isinstance(value, np.ndarray))
    heavy = (BULK in chunk and REUSED not in chunk) or "audio" in chunk or size > 2**16
    return WINDOW // 4 if heavy else 1


@dataclass(frozen=True)
class CallInput:
    """To a stage: more inputs, and an ack of its output. An empty one is a heartbeat."""

    inputs: tuple[Payload, ...] = ()
    ended: bool = False
    acked: int = 0  # the weight of the output that was used since the last CallInput


@dataclass(frozen=True)
class Start:
    """To a stage: start a call, or take one over."""

    call_id: str
    request_id: str
    request: Payload
    emitted: tuple[Payload, ...]
    first_input: CallInput
    timeout: float  # seconds of silence after which the gateway counts as gone


@dataclass(frozen=True)
class Ack:
    """From a stage: the weight of the input that it used since the last Ack."""

    weight: int


@dataclass(frozen=True)
class SlowFetch:
    """From a stage: a tensor is slow to come. Only the gateway can tell whether it ever will."""


@dataclass(frozen=True)
class PromptSize:
    """From a thinker, before its prefill, so that a call that ends there still has its usage."""

    tokens: int


CallOutput = Payload | Ack | SlowFetch | PromptSize


class Connection(Protocol):
    """One call on one replica. Both methods raise StageLost if that replica dies."""

    def messages(self) -> AsyncGenerator[CallOutput, None]:
        """Start the call. Bulk arrives as a Reference. Closing this cancels the call."""

    async def send(self, message: CallInput, /) -> None: ...


class StageClient(Protocol):
    """The gateway's transport to one stage: over Ray, or in this process."""

    def connect(self, start: Start, /) -> Connection: ...

    async def check(self) -> None:
        """Raises StageUnavailable if a call would wait in vain. Quick while there is a replica."""

    async def health(self) -> Mapping[str, Any]:
        """Details from a replica that can serve. Waits or raises if there is none."""
