"""The request context, and the JSON body of an error in OpenAI's shape."""

import logging
import time
import traceback
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from starlette.requests import HTTPConnection

from omni_ray.api.service import Service
from omni_ray.errors import OmniError
from omni_ray.pipeline import Job
from omni_ray.runtime.metrics import ERRORS, FIRST_AUDIO, REAL_TIME_FACTOR
from omni_ray.runtime.priority import Priority

logger = logging.getLogger(__name__)
SCOPE_KEY = "omni_ray.context"
ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


@dataclass
class RequestContext:
    """One request's id, clock and metrics, and the files and streams that close with it."""

    service: Service
    id: str
    started: float = field(default_factory=time.monotonic)
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    outcome: str = "ok"
    granted: str | None = None  # the session settings in a socket's client secret, as JSON
    _counted: Exception | None = None
    key_name: str | None = None  # None on a server without keys
    priority: Priority = Priority.INTERACTIVE

    @staticmethod
    def of(request: HTTPConnection) -> "RequestContext":
        context: RequestContext = request.scope[SCOPE_KEY]
        return context

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def job(self, seed: int | None = None) -> Job:
        job = Job(self.id, priority=self.priority)
        return job if seed is None else replace(job, seed=seed)

    def record_first_audio(self, endpoint: str) -> None:
        self.service.metrics.record(FIRST_AUDIO, self.elapsed, endpoint=endpoint)

    def record_real_time_factor(self, endpoint: str, seconds: float) -> None:
        if seconds:
            self.service.metrics.record(REAL_TIME_FACTOR, self.elapsed / seconds, endpoint=endpoint)

    def fail(self, cause: Exception) -> OmniError:
        """Count a failure, and return the error that the client may see."""
        if isinstance(cause, OmniError):
            error = cause
        else:
            # Frames only: the message could quote the user.
            frames = "".join(traceback.format_tb(cause.__traceback__))
            logger.error("request=%s raised %s\n%s", self.id, type(cause).__name__, frames)
            error = OmniError(f"internal error; the log has it under the request id {self.id}")
        self.outcome = error.code
        if error is not self._counted:  # a Realtime job's failure can also end its session
            self.service.metrics.record(ERRORS, 1, code=error.code)
        self._counted = error
        return error


def error_body(error: OmniError) -> dict[str, Any]:
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = ERROR_TYPES.get(error.status, usual)
    detail = {"message": error.message, "type": kind, "param": error.param, "code": error.code}
    return {"error": detail}
