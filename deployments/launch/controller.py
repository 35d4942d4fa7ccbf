"""The environment that every config gives Serve's controller, whose proxies inherit it."""

from typing import Any

from omni_ray.config import merge_patch

CONTROLLER_ENVIRONMENT = {
    # A proxy is replaced after three failed checks, which by default are 10 s apart.
    "RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S": "0.5",
    # So is one that takes three times this to start, as on a machine that is busy loading models.
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "20",
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "deployments.proxy_middleware.middleware",
}


def with_controller_environment(config: dict[str, Any]) -> dict[str, Any]:
    """The config, with these variables wherever it does not set them itself."""
    runtime_env = (config.get("controller_options") or {}).get("runtime_env") or {}
    variables = CONTROLLER_ENVIRONMENT | (runtime_env.get("env_vars") or {})
    patch = {"controller_options": {"runtime_env": {"env_vars": variables}}}
    merged: dict[str, Any] = merge_patch(config, patch)
    return merged
