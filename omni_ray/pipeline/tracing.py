"""OpenTelemetry spans for stage calls. They hold names, codes and numbers, and no user's text."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from opentelemetry import trace
from opentelemetry.context import Context

from omni_ray.errors import OmniError


@dataclass(frozen=True)
class RequestTrace:
    """A request's span, as the parent of its stage calls' spans. By default nothing is recorded.

    The parent is passed by hand: a request's streams are read by several tasks, so none of them
    has a current span that could be relied on.
    """

    tracer: trace.Tracer = field(default_factory=trace.NoOpTracer)
    span: trace.Span = trace.INVALID_SPAN

    def start_child(self, name: str, attributes: Mapping[str, str | int]) -> trace.Span:
        parent = trace.set_span_in_context(self.span, Context())
        return self.tracer.start_span(name, parent, trace.SpanKind.CLIENT, attributes)


def end_span(span: trace.Span, outcome: str, is_error: bool) -> None:
    span.set_attribute("omni_ray.outcome", outcome)
    if is_error:
        span.set_attribute("error.type", outcome)
        span.set_status(trace.StatusCode.ERROR)
    span.end()


def outcome_of(error: BaseException | None) -> str:
    """How a call ended. Of an error only the code is given, since its message may quote a user."""
    if isinstance(error, Exception):
        return error.code if isinstance(error, OmniError) else OmniError.code
    return "cancelled" if error else "ok"
