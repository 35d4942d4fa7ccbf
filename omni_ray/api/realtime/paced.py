"""A session whose audio flows in real time both ways, as it does over WebRTC and Live."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Iterable

from omni_ray.api.context import RequestContext
from omni_ray.api.realtime.connection import RealtimeConnection
from omni_ray.api.realtime.output.buffer import PlayedFrame
from omni_ray.api.realtime.session import Session
from omni_ray.api.sockets import Loop, Transport

LONGEST_CATCH_UP_SECONDS = 0.5  # after a longer stall, a burst would only add to the client's delay
# Input that is this late is taken for silence, so that a turn ends and a duplex model talks on.
LATE_SECONDS = 0.5
LONGEST_FILL_SECONDS = 30  # after which the session can become idle


class PacedConnection(RealtimeConnection):
    """Plays the session's output buffer a frame at a time, silence included."""

    frame_seconds: float

    def __init__(self, transport: Transport, context: RequestContext, session: Session) -> None:
        super().__init__(transport, context, session)
        self._input_due = 0.0  # when the audio that has come runs out
        self._filled_seconds = 0.0  # since the client's last audio

    @abstractmethod
    async def until_started(self) -> None:
        """Return once the client can take audio."""

    @abstractmethod
    async def send_frame(self, frame: PlayedFrame) -> None: ...

    def loops(self) -> Iterable[Loop]:
        return *super().loops(), self._play()

    def on_client_audio(self, seconds: float) -> None:
        """Call as audio arrives. More is due when it has played out."""
        self._input_due = max(self._input_due, time.monotonic()) + seconds
        self._filled_seconds = 0.0

    def silence_for(self, gap: float) -> float:
        """How much silence a gap in the client's audio still needs. It cannot outrun the clock."""
        room = time.monotonic() + 2 * LATE_SECONDS - self._input_due
        return max(min(gap - self._filled_seconds, room), 0)

    async def _play(self) -> None:
        await self.until_started()
        buffer = self.session.output_buffer
        assert buffer
        self.on_client_audio(0)
        due = time.monotonic() - self.frame_seconds  # a frame ahead, against jitter
        while True:
            frame = buffer.read(self.frame_seconds)
            await self.send_frame(frame)
            if frame.playbacks:
                self.advance()
            self._fill_input()
            now = time.monotonic()
            due = max(due + self.frame_seconds, now - LONGEST_CATCH_UP_SECONDS)
            await asyncio.sleep(due - now)

    def _fill_input(self) -> None:
        session, late = self.session, time.monotonic() - self._input_due
        is_starved = session.ready and not (self.outbox or session.has_audio or self.has_input)
        has_stopped = late > LATE_SECONDS or self._filled_seconds > 0
        if is_starved and has_stopped and late > 0 and self._filled_seconds < LONGEST_FILL_SECONDS:
            self._input_due += late
            self._filled_seconds += late
            session.hear_silence(min(late, LONGEST_FILL_SECONDS))
            self.advance()
