"""The 503 that the launcher and Serve's proxy give while there is no gateway to ask."""

from collections.abc import Sequence

from starlette.responses import JSONResponse
from starlette.types import Scope

from omni_ray.errors import Loading, OmniError, error_body

RETRY = {"retry-after": "1"}


def is_health_check(scope: Scope) -> bool:
    path: str = scope["path"]
    return path.endswith("/health")  # an application may have a route prefix


def not_ready(scope: Scope, error: OmniError, deployments: Sequence[str] = ()) -> JSONResponse:
    """A body in the shape of the gateway's `/health`, or of its errors on any other route."""
    if not is_health_check(scope):
        return JSONResponse(error_body(error), 503, RETRY)
    status = "loading" if isinstance(error, Loading) else "unavailable"
    body = {"status": status, "reason": error.message, "unavailable": deployments, "stages": {}}
    return JSONResponse(body, 503, RETRY)
