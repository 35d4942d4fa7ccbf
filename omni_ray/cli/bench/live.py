"""One timed call on the Realtime socket: a question, its answer, and a barge-in."""

import base64
import json
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from websockets.sync.client import ClientConnection

from omni_ray.cli import reference_models
from omni_ray.cli.bench.material import Clip
from omni_ray.cli.bench.requests import Outcome, Requests
from omni_ray.errors import OmniError
from omni_ray.media.raw import RATES, pack
from omni_ray.media.resample import resampled
from omni_ray.payload import Array

RATE = RATES["audio/pcm"]
BLOCK = RATE // 50  # as a microphone gives it
LEAD, LISTENED = 0.3, 0.5  # seconds before the question, and of the answer before interrupting
QUIET = 0.05  # of the loudest block; the clock goes by this, and not by any server's VAD


def live_call(requests: Requests, clip: Clip) -> Outcome:
    """Make one call. Its times count from the end of the question."""
    speech = _trimmed(resampled(clip.audio, reference_models.ASR_RATE, RATE))
    session = {"type": "realtime", "max_output_tokens": requests.max_tokens}
    session |= {"audio": {"output": {"voice": requests.voice}}, **requests.extra}
    with requests.client.socket(requests.models["chat"]) as socket:
        socket.send(json.dumps({"type": "session.update", "session": session}))
        connection = _PacedSocket(socket, requests.client.timeout)
        while connection.receive(connection.timeout)["type"] != "session.updated":
            pass
        return _converse(connection, speech)


def _converse(connection: "_PacedSocket", speech: Array) -> Outcome:
    outcome, replying, stopped = Outcome(), 0, False
    question_end = connection.queue(speech, LEAD) + len(speech) / RATE
    interrupted = None
    for now, event in connection.events():
        kind = event.get("type")
        if now > question_end + connection.timeout:
            raise OmniError(f"the server sent no {'interruption' if interrupted else 'audio'}")
        if kind == "response.created":
            replying += 1
        elif kind == "response.done":
            replying -= 1
            if (response := event["response"])["status"] == "failed":
                raise OmniError(f"the response failed: {response.get('status_details')}")
        elif kind == "response.output_audio.delta" and now > question_end and not interrupted:
            outcome.first = now - question_end
            interrupted = connection.queue(speech, LISTENED)
        if interrupted and now > interrupted:
            # A client stops its player when it is told of speech. Later audio would restart it.
            stopped = stopped or kind == "input_audio_buffer.speech_started"
            if kind in ("input_audio_buffer.speech_started", "response.output_audio.delta"):
                outcome.silence = now - interrupted
            if stopped and not replying:
                break
    outcome.total = time.perf_counter() - question_end
    return outcome


class _PacedSocket:
    """Sends audio in real time, as a microphone does, and silence when it has none."""

    def __init__(self, socket: ClientConnection, timeout: float | None) -> None:
        self.timeout = timeout or float("inf")
        self._socket = socket
        self._audio: Array = np.zeros(0, np.float32)
        self._clock = 0.0  # when the first sample of `_audio` is spoken

    def queue(self, speech: Array, after: float) -> float:
        """Send `after` seconds of silence, then this speech. Returns when the speech begins."""
        self._clock = self._clock or time.perf_counter()
        self._audio = np.concatenate([np.zeros(int(after * RATE), np.float32), speech])
        return self._clock + after

    def events(self) -> Iterator[tuple[float, dict[str, Any]]]:
        """Each server event and its time. An empty event follows each block of audio sent."""
        while True:
            while (wait := self._clock + BLOCK / RATE - time.perf_counter()) > 0:
                try:
                    event = self.receive(wait)
                except TimeoutError:
                    break
                yield time.perf_counter(), event
            block, self._audio = self._audio[:BLOCK], self._audio[BLOCK:]
            data = base64.b64encode(pack(np.pad(block, (0, BLOCK - len(block))))).decode()
            self._socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": data}))
            self._clock += BLOCK / RATE
            yield time.perf_counter(), {}

    def receive(self, seconds: float) -> dict[str, Any]:
        event: dict[str, Any] = json.loads(self._socket.recv(min(seconds, 1e6)))
        if event["type"] == "error":
            raise OmniError(event["error"]["message"])
        return event


def _trimmed(audio: Array) -> Array:
    blocks = audio[: len(audio) // BLOCK * BLOCK].reshape(-1, BLOCK)
    levels = blocks.std(axis=1)
    loud = np.flatnonzero(levels >= QUIET * levels.max())
    return blocks[loud[0] : loud[-1] + 1].ravel()
