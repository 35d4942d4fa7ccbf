"""Reports each request's usage: as metrics, as one JSON log line, and on its span."""

import json
import logging
from datetime import UTC, datetime

from starlette.types import Scope

from omni_ray.api.context import RequestContext
from omni_ray.pipeline.tracing import end_span
from omni_ray.pipeline.usage import Quantity
from omni_ray.runtime import metrics

logger = logging.getLogger("omni_ray.usage")
COUNTERS = {
    Quantity.INPUT_AUDIO_SECONDS: metrics.USAGE_INPUT_AUDIO,
    Quantity.OUTPUT_AUDIO_SECONDS: metrics.USAGE_OUTPUT_AUDIO,
    Quantity.CHARACTERS: metrics.USAGE_CHARACTERS,
    Quantity.PROMPT_TOKENS: metrics.USAGE_PROMPT_TOKENS,
    Quantity.COMPLETION_TOKENS: metrics.USAGE_COMPLETION_TOKENS,
}
TOKENS = (Quantity.PROMPT_TOKENS, Quantity.COMPLETION_TOKENS)
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# OpenAPI does not list these.
SOCKET_ROUTES = ("/v1/realtime", "/v1/live/sessions", "/v1/audio/speech/stream")
MOST_KEY_LABELS = 1000
NO_KEY, OTHER_KEYS = "(none)", "(other)"  # no key's name has brackets


class UsageReporter:
    """One gateway's reports. Every label's values are the server's own, and never a client's."""

    def __init__(self) -> None:
        self._labelled: set[str] = set()

    def add(self, context: RequestContext, model: str, quantity: Quantity, amount: float) -> None:
        """Count usage as it happens, so that a long session shows before it ends."""
        service = context.service
        service.metrics.record(COUNTERS[quantity], amount, key=self._label(context), model=model)
        if context.key and quantity in TOKENS:
            service.rates.spend(context.key, "tokens", amount)

    def finish(self, context: RequestContext, scope: Scope) -> None:
        """Report a request or session that has ended, however it did."""
        outcome, usage, span = context.outcome, context.usage, context.trace.span
        label = self._label(context)
        context.service.metrics.record(metrics.USAGE_REQUESTS, 1, key=label, outcome=outcome)
        method = scope.get("method", "GET")
        method = method if method in METHODS else "_OTHER"
        route = _route(scope)
        totals = {quantity.value: round(usage.total(quantity), 3) for quantity in Quantity}
        priority, ids = context.priority.name.lower(), span.get_span_context()
        line = {
            "event": "usage",
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "request_id": context.id,
            "trace_id": f"{ids.trace_id:032x}" if ids.is_valid else None,
            "key": context.key_name,
            "method": method,
            "route": route,
            "priority": priority,
            "status": context.status,
            "outcome": outcome,
            "seconds": round(context.elapsed, 3),
            **totals,
            "models": {
                model: {quantity.value: round(amount, 3) for quantity, amount in used.items()}
                for model, used in usage.by_model.items()
            },
        }
        logger.info("%s", json.dumps(line))
        span.update_name(f"{method} {route}" if route else method)
        attributes = {
            "http.request.method": method,
            "http.route": route,
            "http.response.status_code": context.status,
            "omni_ray.request_id": context.id,
            "omni_ray.key": context.key_name,
            "omni_ray.priority": priority,
            **{f"omni_ray.usage.{name}": total for name, total in totals.items()},
        }
        span.set_attributes({name: value for name, value in attributes.items() if value})
        end_span(span, outcome, context.server_failed)

    def _label(self, context: RequestContext) -> str:
        if (name := context.key_name) is None:
            return NO_KEY
        if len(self._labelled) < MOST_KEY_LABELS:
            self._labelled.add(name)
        return name if name in self._labelled else OTHER_KEYS


def _route(scope: Scope) -> str | None:
    """The pattern of a request's path. One that was refused has not been through the router."""
    if route := scope.get("route"):
        return str(route.path)
    path: str = scope["path"].removeprefix(scope.get("root_path", ""))
    return path if path in SOCKET_ROUTES or path in scope["app"].openapi()["paths"] else None
