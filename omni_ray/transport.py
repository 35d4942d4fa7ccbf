"""The messages between the gateway and a stage, whatever carries them.

Both directions have a window: a sender stops once it is `WINDOW` ahead of what the other
side says that it has used. So a slow client slows every stage, and nothing piles up.
"""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from omni_ray.payload import BULK, Payload

WINDOW = 64


def weight(chunk: Payload) -> int:
    """Four chunks with audio or large tensors fill a window, or 64 without."""
    size = sum(value.nbytes for value in chunk.values() if isinstance(value, np.ndarray))
    heavy = BULK in chunk or "audio" in chunk or size > 2**16
    return WINDOW // 4 if heavy else 1


@dataclass(frozen=True)
class Feed:
    """To a stage. An empty one says that the gateway is still there."""

    inputs: tuple[Payload, ...] = ()
    ended: bool = False
    read: int = 0  # weight of the output that was used since the last Feed


@dataclass(frozen=True)
class Opening:
    """To a stage: start a call, or take one over."""

    call_id: str
    request_id: str
    request: Payload
    emitted: tuple[Payload, ...]
    feed: Feed
    patience: float  # seconds of silence after which the gateway counts as gone


@dataclass(frozen=True)
class Taken:
    """From a stage: the weight of the input that it used since the last Taken."""

    weight: int


@dataclass(frozen=True)
class Fetching:
    """From a stage: a tensor is slow to come. Only the gateway can tell whether it ever will."""


Message = Payload | Taken | Fetching


class Connection(Protocol):
    """One call on one replica. Both methods raise StageLost if that replica dies."""

    def messages(self) -> AsyncGenerator[Message, None]:
        """Start the call. Bulk arrives as a Reference. Closing this cancels the call."""

    async def send(self, feed: Feed) -> None: ...


class StageClient(Protocol):
    def connect(self, opening: Opening) -> Connection: ...

    async def check(self) -> None:
        """Raises StageUnavailable if a call would wait in vain. Quick while there is a replica."""

    async def health(self) -> Mapping[str, Any]:
        """Details from a replica that can serve. Waits or raises if there is none."""
