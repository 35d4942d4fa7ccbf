"""A call's audio: frames from the client's track, and Opus packets for the server's."""

import asyncio
from fractions import Fraction
from typing import Any

import av
import numpy as np
from aiortc import MediaStreamTrack

from omni_ray.media.raw import RawAudio, pack
from omni_ray.payload import Array

RATE = 24_000  # that of our vocoders, and one that Opus encodes as it is
DECODED_RATE, STEREO_SAMPLE = 48_000, 4  # aiortc decodes all Opus to 16-bit stereo
FRAME_SECONDS = 0.02
BIT_RATE = 40_000
UNSENT_PACKETS = 50


class MicrophoneBuffer:
    """The client's audio that its session has yet to take. Past a limit, the oldest goes."""

    def __init__(self, most_seconds: float) -> None:
        self._most_bytes = round(most_seconds * DECODED_RATE) * STEREO_SAMPLE
        self._stereo = bytearray()
        self._next_pts: int | None = None

    @property
    def seconds(self) -> float:
        return len(self._stereo) / STEREO_SAMPLE / DECODED_RATE

    def gap_before(self, frame: av.AudioFrame) -> float:
        """The seconds that were lost, or that the client did not send as they were silent."""
        if self._next_pts is None or frame.pts is None:
            return 0
        return max(frame.pts - self._next_pts, 0) / DECODED_RATE

    def add(self, frame: av.AudioFrame, silence_before: float) -> None:
        self._next_pts = (frame.pts or 0) + frame.samples
        self._stereo += bytes(round(silence_before * DECODED_RATE) * STEREO_SAMPLE)
        self._stereo += memoryview(frame.planes[0])[: frame.samples * STEREO_SAMPLE]
        del self._stereo[: -self._most_bytes]

    def take(self) -> RawAudio:
        """All of it, in mono."""
        halves = np.frombuffer(bytes(self._stereo), "<i2") // 2
        self._stereo.clear()
        return RawAudio((halves[0::2] + halves[1::2]).tobytes(), "audio/pcm", DECODED_RATE)


class SpeakerTrack(MediaStreamTrack):
    """Sends each frame as it is given.

    It encodes them itself. aiortc would do so in stereo at 96 kbit/s, and on the loop's default
    executor, where a frame could wait behind another request's work.
    """

    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self._packets: asyncio.Queue[Any] = asyncio.Queue()
        self._samples = 0
        codec = self._codec = av.CodecContext.create("libopus", "w")
        codec.sample_rate, codec.layout, codec.format = RATE, "mono", "s16"
        codec.bit_rate, codec.time_base = BIT_RATE, Fraction(1, RATE)
        codec.options = {"application": "voip", "compression_level": "5"}

    def play(self, audio: Array) -> None:
        samples = np.frombuffer(pack(audio), "<i2")
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, self._samples
        for packet in self._codec.encode(frame):
            packet.pts, packet.time_base = self._samples, Fraction(1, RATE)
            if self._packets.qsize() < UNSENT_PACKETS:  # a client need not listen
                self._packets.put_nowait(packet)
        self._samples += len(samples)

    async def recv(self) -> Any:
        return await self._packets.get()
