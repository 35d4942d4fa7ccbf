"""Request priorities, which every stage's scheduler follows."""

from collections.abc import Callable
from contextvars import ContextVar
from enum import IntEnum


class Priority(IntEnum):
    """Lower values go first, as in vLLM."""

    LIVE = 0  # a caller is waiting in a conversation
    INTERACTIVE = 1  # a person is waiting for a response
    BULK = 2  # only throughput matters


# Set for the whole of a stage call, so that no family has to pass it to its batcher or engine.
call_priority = ContextVar("call_priority", default=Priority.INTERACTIVE)
# Tells the gateway that a call's work goes on, though it has no output yet. Safe on any thread.
call_progress = ContextVar[Callable[[], None]]("call_progress", default=lambda: None)
