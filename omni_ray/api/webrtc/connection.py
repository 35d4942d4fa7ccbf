"""Joins a WebRTC peer to a Realtime session."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from omni_ray.api.context import RequestContext
from omni_ray.api.realtime.output.buffer import PlayedFrame
from omni_ray.api.realtime.paced import PacedConnection
from omni_ray.api.realtime.session import Session
from omni_ray.api.schemas.events import EVENTS, ClearOutput
from omni_ray.api.sockets import Disconnected, Loop
from omni_ray.api.webrtc.audio import FRAME_SECONDS, MicrophoneBuffer
from omni_ray.api.webrtc.peer import Peer
from omni_ray.errors import ClientStalled, TooLarge
from omni_ray.runtime.streams import stop

STEP_SECONDS = 0.06  # of input at a time, since each of a session's steps has a fixed cost


class CallConnection(PacedConnection):
    event_types = EVENTS | {"output_audio_buffer.clear": ClearOutput}
    frame_seconds = FRAME_SECONDS

    def __init__(self, peer: Peer, context: RequestContext, session: Session) -> None:
        super().__init__(peer.channel, context, session)
        self._peer = peer
        self._hung_up = asyncio.Event()
        self._heard = MicrophoneBuffer(self.limits.backlog_seconds)

    def hang_up(self) -> None:
        self._hung_up.set()

    def loops(self) -> Iterable[Loop]:
        return *super().loops(), self._until_client_leaves(), self._until_hung_up()

    async def until_started(self) -> None:
        try:
            await asyncio.wait_for(self._peer.connected.wait(), self.limits.upload_seconds)
        except TimeoutError:
            raise ClientStalled("the client never reached the call's UDP port") from None

    async def send_frame(self, frame: PlayedFrame) -> None:
        self._peer.speaker.play(frame.audio)

    async def send_event(self, event: Mapping[str, Any]) -> None:
        try:
            await super().send_event(event)
        except TooLarge as error:
            if event["type"] != "error":
                self.outbox.error(TooLarge(f"{event['type']} was not sent: {error.message}"))

    @property
    def has_input(self) -> bool:
        return self._heard.seconds >= STEP_SECONDS or self.has_message

    async def take_input(self) -> None:
        """Audio goes first, so that a commit has all that was said before it."""
        if self._heard.seconds:
            self.session.hear(self._heard.take())
            self.session.process_audio()
        else:
            await super().take_input()

    async def _listen(self) -> None:
        async for frame in self._peer.microphone():
            self._heard.add(frame)
            self.on_client_audio(frame.samples / frame.sample_rate)
            if self.has_input:
                self.notify()

    async def _until_client_leaves(self) -> None:
        listening = asyncio.create_task(self._listen())  # the call outlasts a track that ends
        try:
            await self._peer.ended.wait()
        finally:
            await stop(listening)
        raise Disconnected

    async def _until_hung_up(self) -> None:
        await self._hung_up.wait()
