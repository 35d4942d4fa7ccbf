"""Starts each request's trace, and exports spans as the standard `OTEL_*` variables ask."""

import os
import threading
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import Headers

from omni_ray import __version__
from omni_ray.errors import ConfigError
from omni_ray.pipeline.tracing import RequestTrace

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter

FLUSH_SECONDS = 2


class Traces:
    """One gateway's tracer. Its provider is not the global one, which Ray Serve may use."""

    def __init__(self, provider: "TracerProvider | None" = None) -> None:
        self._provider = provider
        self._tracer = provider.get_tracer("omni_ray", __version__) if provider else None

    @staticmethod
    def from_environment() -> "Traces":
        """Unlike the SDK's default, this exports nothing until a variable names where to."""
        default = "otlp" if _otlp_setting("ENDPOINT") else "none"
        names = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or default
        if names == "none" or os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
            return Traces()
        # The SDK and its exporters are slow to import, and most servers never need them.
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        ours = Resource.create({"service.name": "omni-ray", "service.version": __version__})
        resource = ours.merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for name in names.split(","):
            provider.add_span_processor(BatchSpanProcessor(_exporter(name.strip())))
        return Traces(provider)

    def start(self, name: str, headers: Headers) -> RequestTrace:
        """Start a request's span, as a child of its `traceparent` if it has a valid one."""
        if not self._tracer:
            return RequestTrace()
        parent = TraceContextTextMapPropagator().extract(headers, Context())
        span = self._tracer.start_span(name, parent, trace.SpanKind.SERVER)
        return RequestTrace(self._tracer, span)

    def close(self) -> None:
        """Export the spans that are left. The SDK would wait 30 s for a collector that is down."""
        if self._provider:
            flush = threading.Thread(target=self._provider.shutdown, daemon=True)
            flush.start()
            flush.join(FLUSH_SECONDS)


def _otlp_setting(name: str) -> str:
    values = (os.environ.get(f"OTEL_EXPORTER_OTLP_{part}{name}", "") for part in ("TRACES_", ""))
    return next(filter(None, map(str.strip, values)), "")


def _exporter(name: str) -> "SpanExporter":
    if name == "console":
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter

        return ConsoleSpanExporter()
    if name != "otlp":
        raise ConfigError(f"OTEL_TRACES_EXPORTER has '{name}'; it takes otlp, console or none")
    protocol = _otlp_setting("PROTOCOL").lower() or "http/protobuf"
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    raise ConfigError(f"OTEL_EXPORTER_OTLP_PROTOCOL is '{protocol}'; use http/protobuf or grpc")
