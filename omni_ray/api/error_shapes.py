"""The JSON of an error, which is OpenAI's on every route but those of Anthropic's API."""

from typing import Any

from omni_ray.errors import OmniError, error_body

ANTHROPIC_ROUTES = "/v1/messages"
ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


def is_anthropic(path: str) -> bool:
    return path.startswith(ANTHROPIC_ROUTES)


def error_body_at(path: str, error: OmniError, request_id: str | None = None) -> dict[str, Any]:
    """An error as the clients of this path expect it."""
    if not is_anthropic(path):
        return error_body(error)
    usual = "api_error" if error.status >= 500 else "invalid_request_error"
    message = error.message
    if error.param and not message.startswith(error.param):  # this shape has no `param`
        message = f"{error.param}: {message}"
    detail: dict[str, Any] = {"type": ANTHROPIC_TYPES.get(error.status, usual), "message": message}
    if error.param == "thread":  # at this code, the SDK's tool runner goes on without one
        detail["details"] = {"error_code": "thread_unsupported_request"}
    return {"type": "error", "error": detail, "request_id": request_id}
