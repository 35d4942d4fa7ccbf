"""Turns the upstream's errors into ours."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Self

from omni_ray import errors
from omni_ray.errors import OmniError
from omni_ray.models.remote_llm.secret import ApiKey

LONGEST_QUOTE, LONGEST_READ = 500, 4000  # characters of the upstream's message
LONGEST_WAIT = 24 * 3600
# No code for it is standard, so each server's own words count.
CONTEXT_ERROR = re.compile(
    r"context[ _](length|size|window|limit)|maximum (model|prompt) length"
    r"|(prompt|input) (is )?too long|input token count .{0,30}exceeds"
    r"|`inputs`.{0,40} must (be <=|have less than)|reduce the length of the (messages|input)",
    re.IGNORECASE,
)
# Some APIs say so with a 400.
KEY_ERROR = re.compile(r"(incorrect|invalid) api.key|api.key (is )?(not |in)valid", re.IGNORECASE)
# For an error in a stream, whose status was 200.
STATUS_OF_NAME = {
    "rate_limit": 429,
    "insufficient_quota": 429,
    "authentication": 401,
    "invalid_api_key": 401,
    "overloaded": 503,
    "invalid_request": 400,
}
ERROR_OF_STATUS: dict[int, tuple[type[OmniError], str]] = {
    400: (errors.UpstreamRejected, "rejected the request"),
    401: (errors.UpstreamAuthFailed, "refused this server's key"),
    402: (errors.UpstreamAuthFailed, "wants payment"),
    403: (errors.UpstreamAuthFailed, "refused this server's key"),
    404: (errors.UpstreamNotFound, "was not found; check `base_url` and `model`"),
    405: (errors.UpstreamNotFound, "was not found; check `base_url` and `model`"),
    408: (errors.UpstreamTimeout, "timed out"),
    413: (errors.UpstreamRejected, "found the request too large"),
    422: (errors.UpstreamRejected, "rejected the request"),
    429: (errors.UpstreamRateLimited, "is rate limited"),
    502: (errors.UpstreamUnavailable, "is unavailable"),
    503: (errors.UpstreamUnavailable, "is unavailable"),
    504: (errors.UpstreamTimeout, "timed out"),
    529: (errors.UpstreamUnavailable, "is overloaded"),
}


@dataclass(frozen=True)
class UpstreamFailure:
    """An error as the upstream gave it. Its text may quote the key."""

    status: int
    message: str
    names: str  # its `type`, `code` and `param`
    retry_after: int | None = None

    @classmethod
    def of(cls, body: str, status: int = 200, headers: Mapping[str, str] | None = None) -> Self:
        """Read the body of a response, or the data of an event."""
        detail = _detail(body)
        names = " ".join(str(detail.get(field) or "") for field in ("type", "code", "param"))
        if status == 200:
            named = (number for name, number in STATUS_OF_NAME.items() if name in names)
            code = detail.get("code")
            status = code if isinstance(code, int) and 400 <= code < 600 else next(named, 500)
        message = str(detail.get("message") or "")[:LONGEST_READ]
        return cls(status, message, names[:LONGEST_READ], _seconds_to_wait(headers or {}))

    @property
    def text(self) -> str:
        return f"{self.message} {self.names}"

    def error(self, key: ApiKey) -> OmniError:
        """Our error, which a client may see."""
        usual = (errors.UpstreamFailed, "failed")
        if 300 <= self.status < 400:  # never followed, since the prompt would go along
            usual = (errors.UpstreamNotFound, "redirects; give its final address as `base_url`")
        status = 401 if KEY_ERROR.search(self.message) else self.status
        kind, problem = ERROR_OF_STATUS.get(status, usual)
        param = None
        if status in (400, 413, 422, 500) and CONTEXT_ERROR.search(self.text):
            kind, problem, param = errors.ContextTooLong, "has too short a context", "messages"
        message = f"the remote LLM {problem} (status {self.status})"
        # These speak of the operator's account, and often show both ends of the key.
        is_private = kind in (errors.UpstreamAuthFailed, errors.UpstreamRateLimited)
        if self.message and not is_private:
            message += f": {' '.join(key.redact(self.message).split())[:LONGEST_QUOTE]}"
        if self.retry_after is not None:  # a Realtime client has no headers to read
            message += f"; try again in {self.retry_after} s"
        error = kind(message.encode(errors="replace").decode(), param)
        error.retry_after = self.retry_after
        return error


def _detail(body: str) -> dict[str, Any]:
    """The object that has the error's `message`. A proxy's page has none."""
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return {} if body.lstrip().startswith("<") else {"message": body}
    if isinstance(value, list) and value:  # Gemini's
        value = value[0]
    if isinstance(value, dict):
        value = value.get("error") or value.get("detail") or value
    return value if isinstance(value, dict) else {"message": value}


def _seconds_to_wait(headers: Mapping[str, str]) -> int | None:
    """`Retry-After`, which is seconds or a date."""
    value = headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        is_number = re.fullmatch(r"[\d.]+", value)
        wait = float(value) if is_number else parsedate_to_datetime(value).timestamp() - time.time()
        return min(max(math.ceil(wait), 0), LONGEST_WAIT)
    return None
