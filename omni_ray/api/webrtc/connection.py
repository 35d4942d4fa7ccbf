"""Joins a WebRTC peer to a Realtime session."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from omni_ray.api.context import RequestContext
from omni_ray.api.realtime.output.buffer import PlayedFrame
from omni_ray.api.realtime.paced import PacedConnection
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.wire import InvalidEvent, ParsedEvent
from omni_ray.api.schemas.events import EVENTS, Append, ClearOutput, Commit
from omni_ray.api.sockets import Disconnected, Loop
from omni_ray.api.webrtc.audio import FRAME_SECONDS, MicrophoneBuffer
from omni_ray.api.webrtc.peer import Peer
from omni_ray.errors import ClientStalled, InvalidRequest, TooLarge
from omni_ray.media.raw import bytes_a_second
from omni_ray.runtime.streams import stop

STEP_SECONDS = 0.06  # of input at a time, since each of a session's steps has a fixed cost
TRACK_LAG_SECONDS = 0.1  # by which a commit may overtake the last words, on its own channel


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
        if self._heard.seconds:
            self._hear()
        else:
            await super().take_input()

    async def handle(self, event: ParsedEvent) -> None:
        if isinstance(event, Append) and self._peer.has_microphone:
            problem = "this call's audio comes on its track; to append it, offer `recvonly`"
            event = InvalidEvent(event.event_id, InvalidRequest(problem, "audio"))
        elif isinstance(event, Append):
            form = self.session.settings.input.format.type
            self.on_client_audio(len(event.audio) / bytes_a_second(form))
        elif isinstance(event, Commit) and self._peer.has_microphone:
            await asyncio.sleep(TRACK_LAG_SECONDS)
            self._hear()
        await super().handle(event)

    def _hear(self) -> None:
        self.session.hear(self._heard.take())
        self.session.process_audio()

    async def _listen(self) -> None:
        async for frame in self._peer.microphone():
            silence = self.silence_for(self._heard.gap_before(frame))
            self._heard.add(frame, silence)
            self.on_client_audio(silence + frame.samples / frame.sample_rate)
            if self.has_input:
                self.notify()

    async def _until_client_leaves(self) -> None:
        listening = asyncio.create_task(self._listen())  # the call outlasts a track that ends
        try:
            await self._peer.ended.wait()
        finally:
            await stop(listening)
        raise (
            ClientStalled("the client stopped answering") if self._peer.has_failed else Disconnected
        )

    async def _until_hung_up(self) -> None:
        await self._hung_up.wait()
