"""A Live socket: a paced Realtime connection, with a translator between it and the client."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from omni_ray.api.context import RequestContext
from omni_ray.api.live.config import LIVE_VOICES
from omni_ray.api.live.delegation import DelegationMode
from omni_ray.api.live.translator import LiveTranslator
from omni_ray.api.realtime.lookups import check_voice
from omni_ray.api.realtime.output.buffer import PlayedFrame
from omni_ray.api.realtime.paced import PacedConnection
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.wire import InvalidEvent, ParsedEvent, ServerEvent, param_prefix
from omni_ray.api.schemas import live
from omni_ray.api.sockets import Loop, SessionExpired, Transport
from omni_ray.errors import InvalidRequest, OmniError

CLOSING_SECONDS = 5  # for a transcript and an answer to finish, after `session.close`


class LiveConnection(PacedConnection):
    event_types = live.LIVE_EVENTS
    frame_seconds = 0.08  # each is a message through Serve's proxy

    def __init__(
        self, transport: Transport, context: RequestContext, session: Session, mode: DelegationMode
    ) -> None:
        super().__init__(transport, context, session)
        self._translator = LiveTranslator(session, self.limits, mode)
        self.outbox = self._translator.outbox
        self._translator.advance()  # the session is not ready until its first event is taken

    def loops(self) -> Iterable[Loop]:
        return *super().loops(), self._close_when_asked()

    def last_events(self, error: OmniError | None) -> Iterable[ServerEvent]:
        if isinstance(error, SessionExpired) and self._translator.config:
            self._translator.close("expired")
        else:
            if error:
                self.outbox.error(error)
            self._translator.close("connection_lost" if error else "close_requested")
        return self.outbox

    async def handle(self, event: ParsedEvent) -> None:
        if isinstance(event, live.StartLive):
            try:
                with param_prefix("session"):
                    await self._check_voice(event.session.audio.output)
            except OmniError as error:
                event = InvalidEvent(event.event_id, error)
        if seconds := self._translator.receive(event):
            self.on_client_audio(seconds)

    def on_session_changed(self) -> None:
        self._translator.advance()
        super().on_session_changed()

    async def until_started(self) -> None:
        await self.until(lambda: bool(self._translator.config) and not self.outbox)

    async def send_frame(self, frame: PlayedFrame) -> None:
        # Not through the outbox, where they would keep an abandoned session from going idle.
        await self.send_event(self._translator.play(frame))
        if update := self._translator.usage_update():
            await self.send_event(update)
        if self._translator.is_due:
            self.advance()

    async def _check_voice(self, output: live.LiveAudioOutput) -> None:
        fields = {"audio": {"output": {"voice": output.voice}}}
        try:
            await check_voice(self.context.service, fields, self.context.key_name)
        except InvalidRequest:
            if output.voice.lower() not in LIVE_VOICES:
                raise
            output.voice = ""

    async def _close_when_asked(self) -> None:
        await self.until(lambda: self._translator.closing is not None)
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSING_SECONDS):
                await self.until(lambda: not self.session.in_turn)
