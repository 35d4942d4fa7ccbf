"""What the gateway's outermost middleware keeps from Serve's error log."""

import pytest
from ray.exceptions import TaskCancelledError
from starlette.requests import ClientDisconnect, Request

from deployments.backpressure import RECEIPT_BYTES, ProxyBackpressure
from omni_ray.api.middleware import BrokenTransfer


async def test_a_fetch_that_serve_cancelled_is_a_hang_up():
    async def app(scope, receive, send):
        await Request(scope, receive).body()

    async def receive():
        raise TaskCancelledError

    with pytest.raises(ClientDisconnect):
        await ProxyBackpressure(app)({"type": "http"}, receive, None)


async def test_a_broken_transfer_leaves_the_body_unfinished_and_raises_nothing():
    part, sent = {"type": "http.response.body", "body": b"1", "more_body": True}, []

    async def app(scope, receive, send):
        await send(part)
        raise BrokenTransfer

    async def send(message):
        sent.append(message)

    await ProxyBackpressure(app)({"type": "http"}, None, send)
    assert sent == [part]


@pytest.mark.parametrize("frame", [{"text": "a" * RECEIPT_BYTES}, {"bytes": bytes(RECEIPT_BYTES)}])
async def test_either_kind_of_socket_frame_asks_for_a_receipt(frame):
    sent = []

    async def app(scope, receive, send):
        await send({"type": "websocket.send", **frame})

    async def send(message):
        sent.append(message)

    await ProxyBackpressure(app)({"type": "websocket"}, None, send)
    assert "receipt" in sent[0]
