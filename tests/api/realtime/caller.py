"""The `openai` SDK on a real socket."""

import json
from contextlib import contextmanager

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from omni_ray.media.raw import RATES, pack, unpack
from tests.api.realtime.ledger import Ledger, b64, message


class Caller(Ledger):
    def __init__(self, server, connection):
        super().__init__()
        self.server, self.sdk = server, connection
        self.session = self.until("session.created")["session"]

    def until(self, *endings):
        while True:
            event = self.add(json.loads(self.sdk.recv_bytes()))
            if event["type"].endswith(endings):
                return event
            assert event["type"] != "error", event

    def reply(self):
        return self.replies[self.until("response.done")["response"]["id"]]

    def update(self, **session):
        self.sdk.session.update(session={"type": self.session["type"], **session})
        self.session = self.until("session.updated")["session"]

    def append(self, audio):
        form = self.session["audio"]["input"]["format"]["type"]
        for piece in np.array_split(audio, 1 + len(audio) * 10 // RATES[form]):
            self.sdk.input_audio_buffer.append(audio=b64(pack(piece, form)))

    def say(self, text, silence=1.0):
        rate = RATES[self.session["audio"]["input"]["format"]["type"]]
        speech = unpack(self.server.say(text, "pcm", sample_rate=rate))
        self.append(np.concatenate([speech, np.zeros(int(silence * rate))]))

    def ask(self, text, **response):
        self.sdk.conversation.item.create(item=message(text))
        self.sdk.response.create(response=response)

    def read(self, text, **response):
        order = {"instructions": "Read the text aloud.", "input": [message(text)]}
        self.sdk.response.create(response=order | response)

    def remembered(self, item_id):
        self.sdk.conversation.item.retrieve(item_id=item_id)
        return self.until("retrieved")["item"]["content"][0]["transcript"]


@contextmanager
def calling(server, key=None, **options):
    client = server.openai.with_options(api_key=key or server.openai.api_key)
    with client.realtime.connect(
        **{"model": "gpt-realtime", "max_retries": 0, **options}
    ) as connection:
        yield Caller(server, connection)


def refusal(server, path, key="unused"):
    """The status and code with which a socket's handshake is refused."""
    with pytest.raises(InvalidStatus) as caught:
        connect(f"ws{server.url[4:]}{path}", additional_headers={"authorization": f"Bearer {key}"})
    response = caught.value.response
    return response.status_code, json.loads(response.body)["error"]["code"]
