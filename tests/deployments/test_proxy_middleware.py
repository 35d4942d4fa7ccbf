"""The middleware's two decisions. `tests/cluster/test_lifecycle.py` runs it in a real proxy."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.datastructures import Headers

from deployments.proxy_middleware import clean_headers, why_no_gateway
from omni_ray.api.middleware import _request_id

ID = b"x-request-id"
HEADERS = st.lists(st.tuples(st.sampled_from([ID, b"x-session-id"]), st.binary(max_size=150)))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(HEADERS)
def test_serve_can_decode_any_header_and_has_the_gateways_id(headers):
    cleaned = clean_headers(headers)
    decoded = [(name, value.decode()) for name, value in cleaned]
    ids = [value for name, value in decoded if name == ID]
    assert len(ids) == any(value for name, value in headers if name == ID)
    for request_id in ids:
        assert request_id.isprintable() and " " not in request_id
        assert _request_id(Headers(raw=cleaned)) == request_id


def test_ordinary_headers_are_untouched():
    headers = [(b"authorization", "Bearer clé".encode()), (b"accept", b"*/*"), (ID, b"a-1:b")]
    assert clean_headers(headers) == headers


def application(status="DEPLOYING", **deployments):
    found = {
        name: SimpleNamespace(status=state, replica_states=replicas)
        for name, (state, replicas) in deployments.items()
    }
    return {"omni": SimpleNamespace(status=status, deployments=found)}


STARTING, RUNNING = ("UPDATING", {"STARTING": 1}), ("HEALTHY", {"RUNNING": 1})


@pytest.mark.parametrize(
    ("applications", "code", "message"),
    [
        ({}, "loading", "building the application"),
        (application(), "loading", "building the application"),
        (
            application(encoder=RUNNING, thinker=STARTING, gateway=STARTING),
            "loading",
            "loading the thinker, gateway",
        ),
        (application("DEPLOY_FAILED", gateway=STARTING), "stage_unavailable", "failed to start"),
    ],
)
def test_without_a_gateway_the_reason_is_given(applications, code, message):
    error, _ = why_no_gateway(applications)
    assert error.code == code and message in error.message


@pytest.mark.parametrize("gateway", [RUNNING, ("HEALTHY", {})], ids=["running", "scaled to zero"])
def test_a_gateway_that_would_take_the_request_gets_it(gateway):
    assert why_no_gateway(application(thinker=STARTING, gateway=gateway)) is None
