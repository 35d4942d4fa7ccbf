"""Translates between Live's events and a Realtime `Session`. Like a session, it does no I/O."""

import base64
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from omni_ray.api.inputs.body import check_length
from omni_ray.api.live import config as configs
from omni_ray.api.live.delegation import DelegationMode, Delegator
from omni_ray.api.live.transcripts import LiveTranscript
from omni_ray.api.live.wire import LiveOutbox
from omni_ray.api.realtime.conversation.notes import NoteKind
from omni_ray.api.realtime.output.buffer import PlayedFrame
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.wire import (
    InvalidEvent,
    ParsedEvent,
    RealtimeError,
    ServerEvent,
    param_prefix,
)
from omni_ray.api.schemas import events, live
from omni_ray.config import Limits
from omni_ray.errors import InvalidRequest, OmniError
from omni_ray.media.raw import RawAudio, pack

TRANSCRIPTION = "conversation.item.input_audio_transcription"
APPENDS: dict[type[live.AppendContext], tuple[NoteKind, str]] = {
    live.AppendInstructions: ("instructions", "session.instructions.appended"),
    live.AppendThinking: ("context", "session.thinking.appended"),
    live.AppendCommentary: ("relay", "session.commentary.appended"),
}
USAGE_EVERY_SECONDS = 15


@dataclass
class _UserTurn:
    start_ms: int
    end_ms: int | None = None


class LiveTranslator:
    """Takes Live's client events, and moves the session's events to `outbox` as Live's."""

    def __init__(
        self,
        session: Session,
        limits: Limits,
        mode: DelegationMode,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.outbox = LiveOutbox()
        self.config: live.LiveSessionConfig | None = None  # once it has started
        self.closing: live.Close | None = None
        self._session, self._limits = session, limits
        self._delegator = Delegator(session, self.outbox, mode, limits.speech_characters, clock)
        self._user = LiveTranscript(self.outbox, "session.input_transcript.delta")
        self._assistant = LiveTranscript(self.outbox, "session.output_transcript.delta")
        self._turns: dict[str, _UserTurn] = {}  # that await the end of their transcript
        self._is_muted = False
        self._played_ms = 0.0  # the session's timeline
        self._usage_reports = 0

    def receive(self, event: ParsedEvent) -> float:
        """Act on a client's event. Return the seconds of audio that it had."""
        try:
            if isinstance(event, live.AppendAudio) and self.config and not self.closing:
                return self._hear(event.audio, self.config.audio.format)
            self._apply(event)
        except OmniError as error:
            self.outbox.error(error, event.event_id)
        return 0

    def advance(self) -> None:
        """Translate the session's new events, and take up what the delegations make it do."""
        self._take_events()
        self._delegator.advance(self._now_ms)
        self._session.advance()
        self._take_events()

    @property
    def is_due(self) -> bool:
        """Whether it must `advance` though nothing has happened."""
        return self._delegator.is_due

    def play(self, frame: PlayedFrame) -> ServerEvent:
        """A frame's audio event. The words that it says go to `outbox`."""
        assert self.config
        form, start_ms = self.config.audio.format, self._now_ms
        self._played_ms += 1000 * len(frame.audio) / configs.rate_of(form)
        for playback in frame.playbacks:
            began_ms = min(self._now_ms - playback.played * 1000 // playback.rate, start_ms)
            self._assistant.extend_to(playback.item_id, playback.heard, began_ms, self._now_ms)
        audio = base64.b64encode(pack(frame.audio, form.type)).decode()
        return {"type": "session.output_audio.delta", "delta": audio}

    def usage_update(self) -> ServerEvent | None:
        """The next `session.usage.updated`, if one is due."""
        if self._now_ms < (self._usage_reports + 1) * USAGE_EVERY_SECONDS * 1000:
            return None
        self._usage_reports += 1
        return self.outbox.event("session.usage.updated", usage=self._usage)

    def close(self, reason: str) -> None:
        if self.config:
            cause = self.closing.event_id if self.closing else None
            fields = {"reason": reason, "session": self._snapshot(), "usage": self._usage}
            self.outbox.reply("session.closed", cause, **fields)

    @property
    def _now_ms(self) -> int:
        return round(self._played_ms)

    @property
    def _usage(self) -> dict[str, int]:
        return {"seconds": round(self._played_ms / 1000)}

    def _apply(self, event: ParsedEvent) -> None:
        match event:
            case InvalidEvent():
                raise event.error
            case live.Close():
                self.closing = self.closing or event
                if self._session.user_is_speaking:  # their last words still get a transcript
                    self._session.receive(events.Commit())
            case _ if self.closing:
                pass  # it was on its way
            case live.StartLive():
                self._start(event)
            case _ if not self.config:
                raise RealtimeError("session_not_started", "send `session.start` first", "type")
            case live.UpdateLive():
                with param_prefix("session"):
                    self._update(event.session)
                self.outbox.reply("session.updated", event.event_id, session=self._snapshot())
            case live.Mute() | live.Unmute():
                self._is_muted = isinstance(event, live.Mute)
                state = "muted" if self._is_muted else "unmuted"
                self.outbox.reply(f"session.input_audio.{state}", event.event_id)
            case live.AppendContext():
                kind, reply = APPENDS[type(event)]
                self._delegator.append(kind, event.content, event.delegation_id)
                self.outbox.reply(reply, event.event_id, start_ms=self._now_ms, end_ms=self._now_ms)

    def _start(self, event: live.StartLive) -> None:
        if self.config:
            raise RealtimeError("session_already_started", "the session has started", "type")
        session, config, delegator = self._session, event.session, self._delegator
        with param_prefix("session"):
            rate = configs.rate_of(config.audio.format)
            size = sum(len(message.text) + 1 for message in config.input)
            check_length(size, self._limits.text_characters, "input")
            changes = configs.realtime_settings(config, session.duplex, delegator.mode)
            settings = session.settings.updated(changes | {"tools": []})
            if not settings.can_reply:
                raise InvalidRequest(f"'{config.model}' cannot hold a conversation", "model")
        lacks_tools = session.duplex or not (settings.llm and settings.llm.tools)
        cannot_delegate = delegator.mode == "auto" and lacks_tools
        session.apply(events.Update(session=changes | ({"tools": []} if cannot_delegate else {})))
        for item in configs.first_items(config, session.duplex):
            session.apply(events.CreateItem(item=item))
        assert session.output_buffer
        self.config, session.output_buffer.rate = config, rate
        delegator.acknowledgement_delay_ms = config.delegation.acknowledgement_delay_ms
        self.outbox.reply("session.started", event.event_id, session=self._snapshot())
        if cannot_delegate:
            notice = "this model cannot call tools, so it delegates only with `?delegate=always`"
            self.outbox.send("info", code="delegation_unavailable", message=notice)

    def _update(self, changes: live.LiveSessionConfig) -> None:
        if fixed := changes.model_fields_set - live.LiveSessionUpdate.model_fields.keys():
            raise InvalidRequest(f"{min(fixed)} cannot change after the start", min(fixed))
        configs.check_delegation(changes)
        if (delay := changes.delegation.acknowledgement_delay_ms) is not None:
            self._delegator.acknowledgement_delay_ms = delay

    def _hear(self, data: bytes, form: live.LiveAudioFormat) -> float:
        audio = RawAudio(data, form.type, configs.rate_of(form))
        self._session.hear(audio.silenced() if self._is_muted else audio)
        return audio.seconds

    def _take_events(self) -> None:
        while self._session.outbox:
            self._translate(self._session.outbox.popleft())

    def _translate(self, event: ServerEvent) -> None:
        kind, item_id = event["type"], event.get("item_id", "")
        if kind == "input_audio_buffer.speech_started":
            self._turns[item_id] = _UserTurn(event["audio_start_ms"])
        elif kind == "input_audio_buffer.speech_stopped":
            self._turns[item_id].end_ms = event["audio_end_ms"]
        elif kind == f"{TRANSCRIPTION}.delta":
            turn = self._turns[item_id]
            end_ms = self._session.input_ms if turn.end_ms is None else turn.end_ms
            self._user.add(item_id, event["delta"], turn.start_ms, end_ms)
        elif kind == f"{TRANSCRIPTION}.completed":
            del self._turns[item_id]
            if event["transcript"] and self._delegator.mode == "always":
                self._delegator.delegate()
        elif kind == f"{TRANSCRIPTION}.failed":
            del self._turns[item_id]
            self.outbox.pass_on_error(event["error"])
        elif kind == "response.done":
            self._on_response_done(event["response"])
        elif kind == "error":
            self.outbox.pass_on_error(event["error"])

    def _on_response_done(self, response: dict[str, Any]) -> None:
        if response["status"] == "failed":
            self.outbox.pass_on_error(response["status_details"]["error"])
        has_spoken = any(item["type"] == "message" for item in response["output"])
        for item in response["output"]:
            if item["type"] == "function_call":
                self._delegator.delegate(item["call_id"], has_spoken)

    def _snapshot(self) -> dict[str, Any]:
        assert self.config
        settings, form = self._session.settings, self.config.audio.format
        delay = self._delegator.acknowledgement_delay_ms
        return {
            "id": self._session.id,
            "status": "active",
            "expires_at": int(time.time() + self._limits.idle_seconds),  # if it goes idle now
            "model": settings.fields.model,
            "instructions": settings.fields.instructions,
            "audio": {
                "format": {"type": form.type, "rate": configs.rate_of(form)},
                "output": {"voice": settings.output.voice},
            },
            "delegation": {"type": "client", "acknowledgement_delay_ms": delay},
            "speech_eagerness": self.config.speech_eagerness,
            "store": False,
        }
