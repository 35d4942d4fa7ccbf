"""What a request carries through every stage: its id, seed, timings, usage and voice."""

import secrets
import uuid
from dataclasses import dataclass, field

from omni_ray.pipeline.tracing import RequestTrace
from omni_ray.pipeline.usage import UsageMeter
from omni_ray.runtime.priority import Priority
from omni_ray.stages import Sample


@dataclass
class Span:
    """The timing of one stage call, on the monotonic clock: first input, first output and end."""

    stage: str
    task: str
    start: float
    first: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Job:
    """What all the stage calls of one request share."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    seed: int = field(default_factory=lambda: secrets.randbits(63))
    turn: int = 0
    spans: list[Span] = field(default_factory=list, compare=False)  # filled as it runs
    priority: Priority = Priority.INTERACTIVE
    usage: UsageMeter = field(default_factory=UsageMeter, compare=False)  # filled as it runs
    trace: RequestTrace = field(default_factory=RequestTrace, compare=False)
    choice: int = 0  # among a chat's `n` replies, whose prompt counts only for the first
    key_name: str | None = None  # of the API key, whose private voices it may use


@dataclass(frozen=True)
class Voice:
    """The voice to speak in, and how to speak."""

    name: str
    speed: float = 1.0
    words: bool = False  # whether to time each word
    sample: Sample | None = None  # for a model that clones
    instructions: str = ""
    model: str = ""  # the name of the model that has it; if empty, the pipeline's own choice
    normalise: bool = True  # whether to spell out numbers, dates, units and the like
