"""The `openai` SDK on a Live socket."""

import json
from contextlib import contextmanager

import pytest
from websockets.exceptions import ConnectionClosedOK

from tests.api.live.machine import LiveLedger
from tests.api.realtime.ledger import Ledger


class LiveCaller(LiveLedger, Ledger):
    def __init__(self, connection):
        super().__init__()
        self.sdk = connection

    def until(self, condition):
        while not condition():
            event = self.add(json.loads(self.sdk.recv_bytes()))
            assert event["type"] != "error", event

    def close(self):
        self.sdk.session.close(event_id="bye")
        self.until(lambda: self.of("session.closed"))
        with pytest.raises(ConnectionClosedOK):
            self.sdk.recv_bytes()
        return self.events[-1]


@contextmanager
def calling(server, key="unused", query=None, **session):
    client = server.openai.with_options(api_key=key)
    with client.live.connect(max_retries=0, extra_query=query or {}) as connection:
        caller = LiveCaller(connection)
        connection.session.start(session={"model": "gpt-live-1.1", **session})
        caller.until(lambda: caller.of("session.started"))
        yield caller
