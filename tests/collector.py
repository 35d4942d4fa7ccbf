"""An OTLP trace collector on loopback, over HTTP or gRPC."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.support import asgi_server


class Collector(otlp_grpc.TraceServiceServicer):
    def __init__(self):
        self.url, self.batches = "", []
        self.lock = threading.Lock()  # while a test holds it, no export is answered

    @property
    def spans(self):
        return [
            span for batch in self.batches for scope in batch.scope_spans for span in scope.spans
        ]

    def Export(self, request, context=None):
        self.batches += request.resource_spans
        with self.lock:
            return otlp.ExportTraceServiceResponse()

    async def post(self, request):
        reply = self.Export(otlp.ExportTraceServiceRequest.FromString(await request.body()))
        return Response(reply.SerializeToString(), media_type="application/x-protobuf")


@contextmanager
def collecting(protocol="http/protobuf"):
    collector = Collector()
    if protocol == "grpc":
        server = grpc.server(ThreadPoolExecutor(1))
        otlp_grpc.add_TraceServiceServicer_to_server(collector, server)
        collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield collector
        finally:
            server.stop(None).wait()
    else:
        app = Starlette(routes=[Route("/v1/traces", collector.post, methods=["POST"])])
        with asgi_server(app) as collector.url:
            yield collector


def attributes(item):
    """Those of a span or a resource, as a dict."""
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in item.attributes}
