"""Replaces aiortc's jitter buffer, through a private attribute.

That one is made for playback: it holds 80 ms, and up to 320 ms behind a lost packet. A session
needs no even pace, and a commit must not overtake the words before it.
"""

from aiortc import RTCRtpReceiver
from aiortc.jitterbuffer import MAX_MISORDER, JitterBuffer, JitterFrame
from aiortc.rtp import RtpPacket


class UnbufferedPackets(JitterBuffer):
    """Releases each Opus packet as it comes. One that has been overtaken counts as lost."""

    def __init__(self) -> None:
        super().__init__(capacity=1)
        self._latest: int | None = None

    def add(self, packet: RtpPacket, retransmitted: bool = False) -> tuple[bool, list[JitterFrame]]:
        number, latest = packet.sequence_number, self._latest
        if not packet.payload or (latest is not None and (latest - number) % 2**16 < MAX_MISORDER):
            return False, []
        self._latest = number
        return False, [JitterFrame(packet.payload, packet.timestamp)]


def receive_unbuffered(receiver: RTCRtpReceiver) -> None:
    vars(receiver)["_RTCRtpReceiver__jitter_buffer"] = UnbufferedPackets()
