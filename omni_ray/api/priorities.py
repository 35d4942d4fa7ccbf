"""Decides a request's priority, from what it asks for, its key and its `x-priority` header."""

from dataclasses import dataclass

from omni_ray.api.keys import ClientKey
from omni_ray.errors import InvalidRequest
from omni_ray.runtime.priority import Priority

PRIORITY_HEADER = "x-priority"
BULK_SECONDS = 120
BULK_CHARACTERS = 4096


@dataclass(frozen=True)
class Workload:
    """What a route knows of its request that bears on its priority."""

    is_session: bool = False
    audio_seconds: float = 0  # to transcribe
    characters: int = 0  # to speak
    service_tier: str = "auto"

    @property
    def priority(self) -> Priority:
        if self.is_session:
            return Priority.LIVE
        is_long = self.audio_seconds > BULK_SECONDS or self.characters > BULK_CHARACTERS
        return Priority.BULK if is_long or self.service_tier == "flex" else Priority.INTERACTIVE


def priority_of(workload: Workload, key: ClientKey | None, asked: Priority) -> Priority:
    """The lowest of the three, so neither a key nor a header can raise a request's priority."""
    allowed = Priority[key.limits.priority.upper()] if key else Priority.LIVE
    return max(workload.priority, allowed, asked)


def asked_priority(header: str) -> Priority:
    """The highest priority that an `x-priority` header leaves its request."""
    try:
        return Priority[header.strip().upper() or "LIVE"]
    except KeyError:
        problem = f"{PRIORITY_HEADER} must be live, interactive or bulk"
        raise InvalidRequest(problem, PRIORITY_HEADER) from None
