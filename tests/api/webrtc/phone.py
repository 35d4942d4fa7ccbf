"""A WebRTC client on aiortc. It uses nothing of omni-ray's, so `tests/clients` runs it too."""

import asyncio
import json
import time
from contextlib import asynccontextmanager, suppress
from fractions import Fraction
from unittest.mock import patch

import av
import numpy as np
from aiortc import MediaStreamTrack, RTCConfiguration, RTCPeerConnection, RTCSessionDescription
from aiortc.mediastreams import MediaStreamError

from tests.api.realtime.ledger import Ledger

BLOCK = 480  # samples in 20 ms


class Microphone(MediaStreamTrack):
    kind = "audio"

    def __init__(self):
        super().__init__()
        self.left, self._sent, self._began = b"", 0, None

    async def recv(self):
        self._began = self._began or time.monotonic()
        await asyncio.sleep(self._began + self._sent / 24_000 - time.monotonic())
        block, self.left = self.left[: 2 * BLOCK].ljust(2 * BLOCK, b"\0"), self.left[2 * BLOCK :]
        frame = av.AudioFrame.from_ndarray(np.frombuffer(block, "<i2")[None], "s16", "mono")
        frame.sample_rate, frame.pts = 24_000, self._sent
        frame.time_base = Fraction(1, 24_000)
        self._sent += BLOCK
        return frame


class Phone(Ledger):
    def __init__(self, with_channel=True):
        super().__init__()
        self.peer = RTCPeerConnection(RTCConfiguration(iceServers=[]))
        self.microphone, self.heard, self._tasks = Microphone(), [], []
        self.peer.addTrack(self.microphone)
        self.peer.on("track", lambda it: self._tasks.append(asyncio.create_task(self._listen(it))))
        self._unread = []
        if with_channel:
            self.channel = self.peer.createDataChannel("oai-events")
            self.channel.on("message", self._unread.append)

    async def offer(self):
        with patch("aioice.ice.get_host_addresses", return_value=["127.0.0.1"]):
            await self.peer.setLocalDescription(await self.peer.createOffer())
        return self.peer.localDescription.sdp

    async def accept(self, answer):
        await self.peer.setRemoteDescription(RTCSessionDescription(answer, "answer"))

    def send(self, kind, **fields):
        self.channel.send(json.dumps({"type": kind, **fields}))

    async def until(self, condition):
        """A condition, or the ending of an event's type."""
        async with asyncio.timeout(120):
            while True:
                while self._unread:
                    self.add(json.loads(self._unread.pop(0)))
                if found := self.of(condition) if isinstance(condition, str) else condition():
                    return found
                await asyncio.sleep(0.01)

    @property
    def audio(self):
        """At 48 kHz."""
        return np.concatenate([[], *self.heard]) / 2**15

    async def _listen(self, track):
        with suppress(MediaStreamError):
            while True:
                self.heard.append((await track.recv()).to_ndarray()[0, ::2])


@asynccontextmanager
async def phone(**options):
    made = Phone(**options)
    try:
        yield made
    finally:
        await made.peer.close()
