"""Traces, against a collector on loopback."""

import os
from contextlib import contextmanager

import openai
import pytest

from omni_ray.api.traces import Traces
from omni_ray.errors import ConfigError, InvalidRequest
from tests.api.realtime.caller import calling
from tests.collector import attributes, collecting
from tests.scripted import Mortal, Stages
from tests.support import serving, until

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def configure(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")

    def from_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_{name}", value)
        return Traces.from_environment()

    return from_variables


@contextmanager
def traced(configure, stages, protocol="http/protobuf", **variables):
    """No batch is due for an hour, so only the flush at shutdown can deliver a span."""
    with collecting(protocol) as collector:
        traces = configure(
            EXPORTER_OTLP_ENDPOINT=collector.url,
            EXPORTER_OTLP_PROTOCOL=protocol,
            BSP_SCHEDULE_DELAY="3600000",
            **variables,
        )
        with serving(stages.pipeline, ["sk-Zebra"], traces=traces) as server:
            server.openai.api_key = "sk-Zebra"
            yield server, collector


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_request_and_its_stage_calls_join_the_clients_trace(configure, protocol):
    stages, headers = Stages(), {"traceparent": f"00-{TRACE}-{PARENT}-01"}
    stages.clients["vocoder"] = Mortal(stages.clients["vocoder"], [1])
    with traced(configure, stages, protocol) as (server, collector):
        server.ask("Zebra", max_tokens=3, modalities=["audio"], extra_headers=headers)
    spans = {span.name: span for span in collector.spans}
    request = spans.pop("POST /v1/chat/completions")
    assert {span.trace_id.hex() for span in collector.spans} == {TRACE}
    assert request.parent_span_id.hex() == PARENT
    assert attributes(request)["omni_ray.usage.completion_tokens"] == 3
    resumes = {name: attributes(span)["omni_ray.resumes"] for name, span in spans.items()}
    assert resumes == {"thinker chat": 0, "talker speak": 0, "vocoder speak": 1}
    for span in spans.values():
        assert span.parent_span_id == request.span_id
        assert request.start_time_unix_nano < span.start_time_unix_nano
        assert span.end_time_unix_nano < request.end_time_unix_nano
    assert attributes(collector.batches[0].resource)["service.name"] == "omni-ray"
    assert "Zebra" not in str(collector.batches)


def test_a_session_is_one_trace_and_sampling_follows_the_client(configure):
    with traced(configure, Stages(), SERVICE_NAME="voice") as (server, collector):
        server.ask("Hi", extra_headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
        with calling(server, extra_headers={"traceparent": "nonsense"}) as call:
            call.ask("Hi", output_modalities=["text"])
            call.reply()
    assert [span.name for span in collector.spans] == ["thinker chat", "GET /v1/realtime"]
    assert len({span.trace_id.hex() for span in collector.spans} - {TRACE}) == 1
    assert attributes(collector.batches[0].resource)["service.name"] == "voice"


def test_a_failure_gives_its_code_and_never_its_message(configure):
    async def refusing(call):
        raise InvalidRequest("cannot say Zebra")
        yield

    with traced(configure, Stages(thinker=refusing)) as (server, collector):
        with pytest.raises(openai.BadRequestError, match="Zebra"):
            server.ask("Zebra")
        server.say("1", "pcm")
    outcomes = {span.name: attributes(span)["omni_ray.outcome"] for span in collector.spans}
    assert outcomes["thinker chat"] == outcomes["POST /v1/chat/completions"] == "invalid_request"
    assert outcomes["POST /v1/audio/speech"] == "ok"
    assert "Zebra" not in str(collector.batches)


@pytest.mark.parametrize("variables", [{"TRACES_EXPORTER": "none"}, {"SDK_DISABLED": "TRUE"}])
def test_a_variable_turns_the_export_off(configure, variables):
    with traced(configure, Stages(), **variables) as (server, collector):
        server.ask("Hi")
    assert not collector.batches


def test_nothing_is_recorded_without_a_variable_and_a_wrong_one_is_named(configure):
    assert not configure(SERVICE_NAME="voice").start("request", {}).span.is_recording()
    with pytest.raises(ConfigError, match="OTEL_TRACES_EXPORTER has 'zipkin'"):
        configure(TRACES_EXPORTER="zipkin")
    with pytest.raises(ConfigError, match="use http/protobuf or grpc"):
        configure(TRACES_EXPORTER="otlp", EXPORTER_OTLP_PROTOCOL="http/json")


def test_a_collector_that_never_answers_holds_up_no_request_and_no_stop(configure, monkeypatch):
    monkeypatch.setattr("omni_ray.api.traces.FLUSH_SECONDS", 0.05)
    with collecting("grpc") as collector:
        traces = configure(
            EXPORTER_OTLP_ENDPOINT=collector.url,
            EXPORTER_OTLP_PROTOCOL="grpc",
            EXPORTER_OTLP_TIMEOUT="3600",
            BSP_MAX_EXPORT_BATCH_SIZE="1",
        )
        with collector.lock, serving(Stages().pipeline, traces=traces) as server:
            server.ask("Hi")
            until(lambda: collector.spans)
            assert server.ask("Hi", max_tokens=1).choices[0].message.content == "0 "
        until(lambda: len(collector.spans) == 4)
