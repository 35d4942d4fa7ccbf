"""The request context."""

import logging
import time
import traceback
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from starlette.requests import HTTPConnection

from omni_ray.api.error_shapes import error_body_at
from omni_ray.api.keys import ClientKey
from omni_ray.api.priorities import Workload, priority_of
from omni_ray.api.service import Service
from omni_ray.errors import ERROR_TYPES as ERROR_TYPES
from omni_ray.errors import OmniError, Unauthorized, known_error
from omni_ray.errors import error_body as error_body
from omni_ray.pipeline import Job
from omni_ray.pipeline.tracing import RequestTrace
from omni_ray.pipeline.usage import UsageMeter
from omni_ray.runtime.metrics import ERRORS, FIRST_AUDIO, REAL_TIME_FACTOR
from omni_ray.runtime.priority import Priority

logger = logging.getLogger(__name__)
SCOPE_KEY = "omni_ray.context"


@dataclass
class RequestContext:
    """One request's id, key, clock and usage, and the files and streams that close with it."""

    service: Service
    id: str
    started: float = field(default_factory=time.monotonic)
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    outcome: str = "ok"
    granted: str | None = None  # the session settings in a socket's client secret, as JSON
    _counted: Exception | None = None
    key_name: str | None = None  # None on a server without keys
    key: ClientKey | None = None
    workload: Workload = field(default_factory=Workload)  # the route sets it, before any job
    asked_priority: Priority = Priority.LIVE  # by the client's header
    usage: UsageMeter = field(default_factory=UsageMeter)
    trace: RequestTrace = field(default_factory=RequestTrace)
    status: int | None = None  # of the response, once that has begun
    server_failed: bool = False
    path: str = ""  # without the application's prefix

    @staticmethod
    def of(request: HTTPConnection) -> "RequestContext":
        context: RequestContext = request.scope[SCOPE_KEY]
        return context

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def priority(self) -> Priority:
        return priority_of(self.workload, self.key, self.asked_priority)

    def use_key(self, key: ClientKey | None) -> None:
        self.key, self.key_name = key, key.name if key else None

    def recheck_key(self) -> None:
        """Take up a change in the key's limits. Raises Unauthorized if it has been revoked."""
        if self.key:
            current = self.service.keys.keys.get(self.key.digest)
            if not current or current.name != self.key.name:
                raise Unauthorized("the API key has been revoked or renamed")
            self.key = current

    def job(self, seed: int | None = None) -> Job:
        job = Job(
            self.id,
            priority=self.priority,
            usage=self.usage,
            trace=self.trace,
            key_name=self.key_name,
        )
        return job if seed is None else replace(job, seed=seed)

    def record_first_audio(self, endpoint: str) -> None:
        self.service.metrics.record(FIRST_AUDIO, self.elapsed, endpoint=endpoint)

    def record_real_time_factor(self, endpoint: str, seconds: float) -> None:
        if seconds:
            self.service.metrics.record(REAL_TIME_FACTOR, self.elapsed / seconds, endpoint=endpoint)

    def error_body(self, error: OmniError) -> dict[str, Any]:
        """The error as JSON, in the shape of this request's protocol."""
        return error_body_at(self.path, error, self.id)

    def fail(self, cause: Exception) -> OmniError:
        """Count a failure, and return the error that the client may see."""
        if not (error := known_error(cause)):
            # Frames only: the message could quote the user.
            frames = "".join(traceback.format_tb(cause.__traceback__))
            logger.error("request=%s raised %s\n%s", self.id, type(cause).__name__, frames)
            error = OmniError(f"internal error; the log has it under the request id {self.id}")
        self.outcome, self.server_failed = error.code, error.status >= 500
        if error is not self._counted:  # a Realtime job's failure can also end its session
            self.service.metrics.record(ERRORS, 1, code=error.code)
        self._counted = error
        return error
