"""A Realtime client with a microphone and a loudspeaker, driven in real time by a script."""

import base64
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from omni_ray.cli.bench.callers.log import CallLog, ServerEvent
from omni_ray.cli.bench.callers.player import mix_into
from omni_ray.cli.bench.callers.sounds import RATE
from omni_ray.cli.bench.requests import Requests
from omni_ray.config import merge_patch
from omni_ray.errors import OmniError
from omni_ray.media.raw import RATES, RawFormat, pack
from omni_ray.media.resample import resampled
from omni_ray.payload import Array

BLOCK_SECONDS = 0.02  # as a microphone gives it
ECHO_DELAY, ECHO_GAIN = 0.15, 0.3  # a speakerphone with no echo canceller
NULL_IS_OFF = ("transcription", "turn_detection", "noise_reduction")


class Socket(Protocol):
    def send(self, message: str, /) -> None: ...

    def recv(self, timeout: float, /) -> str | bytes: ...


@dataclass(frozen=True)
class Interval:
    start: float
    end: float


class ClientCall:
    """Times are seconds on `clock`. The microphone runs while a script waits."""

    def __init__(
        self, socket: Socket, form: RawFormat, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self.log = CallLog(form)
        self._socket, self._form, self._clock = socket, form, clock
        self._rate = RATES[form]
        self.now = clock()  # when the microphone's next sample is spoken
        self._sound: Array = np.zeros(0, np.float32)
        self._sound_start = 0.0
        self._echo = Interval(0, 0)

    def configure(self, session: Mapping[str, Any], timeout: float) -> None:
        """Update the session, and then start the microphone."""
        self.send("session.update", session=session)
        self._receive_until(self._clock() + timeout, lambda: self.log.configured)
        if not self.log.configured:
            raise OmniError("the server sent no session.updated")
        self.now = self._clock()

    def send(self, kind: str, **fields: Any) -> None:
        self._socket.send(json.dumps({"type": kind, **fields}))

    def say(self, audio: Array, after: float) -> Interval:
        """Make this sound after so many seconds, in place of what is left of an earlier one."""
        self._sound, self._sound_start = resampled(audio, RATE, self._rate), self.now + after
        return Interval(self._sound_start, self._sound_start + len(audio) / RATE)

    def echo(self, seconds: float, after: float) -> Interval:
        """Let the microphone pick up the loudspeaker."""
        self._echo = Interval(self.now + after, self.now + after + seconds)
        return self._echo

    def wait(self, until: float, unless: Callable[[], object] = lambda: False) -> bool:
        """Go on to that time, or until the condition holds. Returns whether it does."""
        while not unless():
            if self.now >= until:
                return False
            self._receive_until(self.now + BLOCK_SECONDS)
            self._send_block()
        return True

    def _receive_until(self, deadline: float, done: Callable[[], bool] = lambda: False) -> None:
        while not done() and (left := deadline - self._clock()) > 0:
            try:
                message = self._socket.recv(left)
            except TimeoutError:
                return
            try:
                cut = self.log.add(ServerEvent.model_validate_json(message), self._clock())
            except (ValueError, KeyError):
                raise OmniError(f"an event is not in OpenAI's format: {message[:80]!r}") from None
            if cut:
                heard = {"content_index": 0, "audio_end_ms": int(cut.played * 1000)}
                self.send("conversation.item.truncate", item_id=cut.item_id, **heard)

    def _send_block(self) -> None:
        block = np.zeros(round(BLOCK_SECONDS * self._rate), np.float32)
        mix_into(block, self._sound, round((self._sound_start - self.now) * self._rate))
        if self._echo.start <= self.now < self._echo.end:
            block += ECHO_GAIN * self.log.player.output(self.now - ECHO_DELAY, len(block))
        audio = base64.b64encode(pack(block, self._form)).decode()
        self.send("input_audio_buffer.append", audio=audio)
        self.now += BLOCK_SECONDS


@contextmanager
def open_call(requests: Requests, form: RawFormat, **audio_input: Any) -> Iterator[ClientCall]:
    """A call whose session has these `audio.input` fields, with the user's `--extra` on top."""
    wire = {"type": form, "rate": RATES[form]} if form == "audio/pcm" else {"type": form}
    audio = {
        "input": {"format": wire, **audio_input},
        "output": {"format": wire, "voice": requests.voice},
    }
    session = {"type": "realtime", "max_output_tokens": requests.max_tokens, "audio": audio}
    with requests.client.socket(requests.models["chat"]) as socket:
        call = ClientCall(socket, form)
        call.configure(merge_patch(session, requests.extra, NULL_IS_OFF), timeout_of(requests))
        yield call


def timeout_of(requests: Requests) -> float:
    return requests.client.timeout or 86_400
