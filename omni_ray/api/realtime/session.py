"""One Realtime session, as a state machine with no socket, task or model in it."""

import time
from collections.abc import Callable

from omni_ray.api.inputs.body import check_length
from omni_ray.api.realtime import wire
from omni_ray.api.realtime.conversation.client_items import audio_seconds, parse_input, parse_item
from omni_ray.api.realtime.conversation.history import History
from omni_ray.api.realtime.conversation.items import OutputAudioPart
from omni_ray.api.realtime.conversation.notes import Note, note_item
from omni_ray.api.realtime.conversation.read_aloud import text_to_read
from omni_ray.api.realtime.input.audio import AudioInputStream
from omni_ray.api.realtime.input.turns import TurnDetector, milliseconds
from omni_ray.api.realtime.jobs import AnyJob
from omni_ray.api.realtime.output.buffer import OutputAudioBuffer
from omni_ray.api.realtime.output.duplex import DuplexScheduler
from omni_ray.api.realtime.output.response import ResponseRequest
from omni_ray.api.realtime.output.scheduler import ResponseScheduler
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import RealtimeError, param_prefix
from omni_ray.api.schemas import events
from omni_ray.api.service import Service
from omni_ray.errors import InvalidRequest, OmniError
from omni_ray.media.raw import RawAudio
from omni_ray.pipeline.usage import UsageMeter

# The settings that one response may have for itself.
OVERRIDES = (
    *("model", "instructions", "output_modalities", "audio", "max_output_tokens"),
    *("tools", "tool_choice", "parallel_tool_calls", "read_aloud"),
)
# Characters. Instructions are never evicted, so any more join the conversation, which can be.
MOST_ADDED_INSTRUCTIONS = 6000


class Session:
    """Takes client events, puts server events in `outbox`, and lists the `jobs` that it wants.

    Its driver runs those jobs, records their results on them, and calls `advance`. A job that is
    no longer listed is never read again, so nothing stale can be sent.
    """

    def __init__(
        self,
        service: Service,
        settings: SessionSettings,
        new_detector: Callable[[], TurnDetector],
        clock: Callable[[], float] = time.monotonic,
        usage: UsageMeter | None = None,
        playback_rate: int | None = None,
    ) -> None:
        """With a `playback_rate`, audio goes to `output_buffer` instead of out in events."""
        self.id = wire.new_id("sess")
        self.outbox = wire.Outbox()
        self.duplex = settings.duplex
        self._history = History(self.outbox, service.args.limits.text_characters)
        self._state = SessionState(
            service, settings, self.outbox, self._history, clock, usage=usage or UsageMeter()
        )
        if playback_rate:
            self._state.pace_playback(playback_rate)
        self._responses = (DuplexScheduler if self.duplex else ResponseScheduler)(self._state)
        self._input = AudioInputStream(self._state, self._responses, new_detector)
        self._transcripts = self._input.transcripts
        self._added_instructions = 0
        self.outbox.send("session.created", session=settings.to_json(self.id))

    @property
    def settings(self) -> SessionSettings:
        return self._state.settings

    @property
    def output_buffer(self) -> OutputAudioBuffer | None:
        return self._state.output_buffer

    @property
    def input_ms(self) -> int:
        """How much input audio it has processed."""
        return milliseconds(self._input.buffer.end)

    @property
    def jobs(self) -> list[AnyJob]:
        return [job for job in (*self._input.jobs, *self._responses.jobs) if not job.done]

    @property
    def wake_at(self) -> float | None:
        """When, on its clock, the driver must call `advance` even if nothing else has happened."""
        return self._input.wake_at

    @property
    def ready(self) -> bool:
        """Whether it can take more input. This is the backpressure on a client that runs ahead."""
        return not (self.outbox or self.held or self._transcripts.full or self._responses.full)

    @property
    def in_turn(self) -> bool:
        """Whether the caller is speaking, or is owed a transcript or an answer."""
        return self.user_is_speaking or self.owes_transcript or self._is_answering

    @property
    def user_is_speaking(self) -> bool:
        return bool(self._input.turn)

    @property
    def owes_transcript(self) -> bool:
        return bool(self._transcripts.jobs)

    @property
    def _is_answering(self) -> bool:
        """Whether an answer is due or being made, or the server has yet to play some of one."""
        buffer = self.output_buffer
        return self._responses.is_answering or bool(buffer and buffer.is_playing)

    @property
    def held(self) -> bool:
        """Whether the audio has run ahead of a transcript that decides what it means."""
        return self._input.turns.held

    @property
    def has_audio(self) -> bool:
        """Whether some of a long append is left. `process_audio` takes a step at a time."""
        return self._input.buffer.has_unread

    def wants_more(self, job: AnyJob) -> bool:
        """Whether a job may go on to its next chunk. This is the backpressure on the models."""
        is_ahead = self.output_buffer and self.output_buffer.is_full
        return not (job.paused or (is_ahead and job in self._responses.jobs))

    def receive(self, event: wire.ParsedEvent) -> None:
        while self.has_audio:
            self.process_audio()
        try:
            self.apply(event)
        except OmniError as error:
            self.outbox.error(error, event.event_id)
        self.process_audio()

    def hear(self, audio: RawAudio) -> None:
        """Take audio from a continuous stream. Call it only when there is no `has_audio`."""
        if self.settings.asr:
            self._input.hear(audio)
            self._state.count_audio(audio.seconds)

    def hear_silence(self, seconds: float) -> None:
        """Fill a gap in that stream. It does not count as usage."""
        if self.settings.asr:
            self._input.hear_silence(seconds)

    def add_note(self, note: Note) -> None:
        """Give the model a note from the application. Raises if it is too long."""
        has_room = self._added_instructions + len(note.text) <= MOST_ADDED_INSTRUCTIONS
        if note.kind == "instructions" and has_room and not self.duplex:
            joined = f"{self.settings.fields.instructions}\n{note.text}"
            self._state.settings = self.settings.updated({"instructions": joined})
            self._added_instructions += len(note.text)
            return
        item = note_item(note, self._history.in_context)
        check_length(item.characters, self._state.service.args.limits.text_characters, "content")
        self._responses.on_note(item, wants_reply=note.kind == "relay")
        self._history.add(item)

    def ask_to_hold(self) -> None:
        """Tell the user that a function's result will take a moment, if nobody is speaking."""
        if not self.user_is_speaking:
            self._responses.ask_to_hold()

    def process_audio(self) -> None:
        if self.has_audio:
            self._input.process()
        self.advance()

    def advance(self) -> None:
        """Turn the jobs' new results into events, and decide which jobs come next."""
        self._input.advance()
        self._responses.advance(self._input.turn)
        self._input.check_idle()

    def close(self) -> None:
        """Release what the conversation holds in the object store."""
        self._history.close()

    def apply(self, event: wire.ParsedEvent) -> None:
        """Act on an event, or raise. `receive` also reports the error, and advances."""
        state = self._state
        match event:
            case wire.InvalidEvent():
                raise event.error
            case events.Update():
                with param_prefix("session"):
                    settings = state.settings.updated(event.session)
                    self._responses.check_update(settings)
                state.settings = settings
                self.outbox.send("session.updated", session=settings.to_json(self.id))
                self._input.on_settings_changed()
            case events.Append():
                self._input.append(event.audio)
            case events.Commit():
                self._input.commit()
            case events.Clear():
                self._input.clear()
            case events.CreateItem():
                self._create_item(event)
            case events.Retrieve():
                item = self._history.find(event.item_id, "item_retrieve_invalid_item_id")
                # A data channel's messages are too small for audio.
                form = None if self.output_buffer else state.settings.input.format.type
                self.outbox.send("conversation.item.retrieved", item=item.to_json(form))
            case events.Delete():
                item = self._history.find(event.item_id, "item_delete_invalid_item_id")
                self._responses.on_delete(item)
                self._transcripts.remove(item)
                self._history.items.remove(item)
                self.outbox.send("conversation.item.deleted", item_id=item.id)
            case events.Truncate():
                self._truncate(event)
            case events.CreateResponse():
                with param_prefix("response"):
                    self._create_response(event.response)
            case events.Cancel():
                self._cancel(event.response_id)
            case events.ClearOutput():
                self._clear_output()

    def _create_item(self, event: events.CreateItem) -> None:
        history, state, turn = self._history, self._state, self._input.turn
        with param_prefix("item"):
            item = parse_item(event.item, history.items, state.settings, state.service)
        if any(other and other.id == item.id for other in (turn, *history.items)):
            problem = f"the conversation already has an item '{item.id}'"
            raise RealtimeError("item_create_duplicate_item_id", problem, "item.id")
        index = None
        if event.previous_item_id == "root":
            index = 0
        elif event.previous_item_id:
            code = "item_create_invalid_previous_item_id"
            previous = history.find(event.previous_item_id, code, "previous_item_id")
            index = history.items.index(previous) + 1
        self._responses.on_client_item(item)
        state.count_audio(audio_seconds([event.item], state.settings))
        history.add(item, index)
        history.announce(item, "added", "done")
        self._transcripts.add(item)

    def _truncate(self, event: events.Truncate) -> None:
        """Cut a spoken reply at the point where the client says that playback stopped."""
        item = self._history.find(event.item_id, "item_truncate_invalid_item_id")
        part = item.parts[0] if item.parts else None
        if not isinstance(part, OutputAudioPart):
            problem = "only an assistant's audio can be truncated"
            raise RealtimeError("unsupported_content_type", problem, "item_id")
        self._responses.cancel(lambda response: item in response.output)
        self._responses.playhead.stop(part)
        part.truncated_at = min(part.truncated_at, part.seconds, event.audio_end_ms / 1000)
        part.cut(part.truncated_at)
        end = {"content_index": 0, "audio_end_ms": round(part.truncated_at * 1000)}
        self.outbox.send("conversation.item.truncated", item_id=item.id, **end)

    def _create_response(self, fields: events.ResponseFields) -> None:
        state, extra = self._state, fields.model_extra or {}
        if state.settings.transcription_only:
            raise InvalidRequest("a transcription session has no responses")
        overrides = {key: extra[key] for key in OVERRIDES if key in extra}
        settings = state.settings.updated(overrides) if overrides else state.settings
        own_input = fields.input is not None
        own_items, new_items = parse_input(fields.input or [], state)
        items = own_items if own_input else self._history.in_context
        text = text_to_read(items, own_input, settings, state.settings)
        if text is not None:
            check_length(len(text), state.service.args.limits.speech_characters, "input")
        elif settings.tts_only:
            state.service.model("chat", "")  # raises a better error if there is no LLM at all
            raise InvalidRequest(f"'{settings.fields.model}' can only read a user's text", "input")
        out_of_band = fields.conversation == "none"
        request = ResponseRequest(
            settings, items, state.clock(), own_input, out_of_band, text, fields.metadata
        )
        self._responses.create(request)
        state.count_audio(audio_seconds(fields.input or [], state.settings))
        for item in new_items:
            self._transcripts.add(item)

    def _clear_output(self) -> None:
        buffer = self.output_buffer
        assert buffer
        if not buffer.is_playing:
            buffer.acknowledge_clear()
        self._responses.cancel(lambda response: bool(response.audio.seconds))
        buffer.stop()

    def _cancel(self, response_id: str | None) -> None:
        if response_id:
            cancelled = self._responses.cancel(lambda response: response.id == response_id)
        else:
            cancelled = self._responses.cancel(lambda response: not response.request.out_of_band)
            self._responses.silence(user_speaking=bool(self._input.turn))
        if not cancelled:
            problem = "Cancellation failed: no active response"  # LiveKit matches its first words
            raise RealtimeError("response_cancel_not_active", problem)
