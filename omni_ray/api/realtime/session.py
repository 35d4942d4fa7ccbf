"""One Realtime session, as a state machine with no socket, task or model in it.

It is given the client's events. It leaves its own in `outbox`, and lists the work that it wants in
`runs`. Whoever drives it does that work, records the results on each run, and calls `advance`.
A run that is no longer listed is never looked at again, so nothing stale can be sent.
"""

import time
from collections.abc import Callable

from omni_ray.api.inputs.body import check_length
from omni_ray.api.realtime.conversation.client_items import check_audio, item_of
from omni_ray.api.realtime.conversation.history import History
from omni_ray.api.realtime.conversation.items import Item, Speech
from omni_ray.api.realtime.conversation.read_aloud import text_to_read
from omni_ray.api.realtime.input.audio import AudioInputStream, Turn
from omni_ray.api.realtime.input.transcripts import Transcripts
from omni_ray.api.realtime.input.turns import TurnTaking
from omni_ray.api.realtime.jobs import Run
from omni_ray.api.realtime.output.duplex import DuplexReplies
from omni_ray.api.realtime.output.replies import Replies
from omni_ray.api.realtime.output.response import Order
from omni_ray.api.realtime.settings import Settings
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import Malformed, Outbox, Refusal, new_id, within
from omni_ray.api.schemas import events
from omni_ray.api.service import Service
from omni_ray.errors import InvalidRequest, OmniError
from omni_ray.payload import Array

# The settings that one response may have for itself.
OVERRIDES = (
    *("instructions", "output_modalities", "audio", "max_output_tokens"),
    *("tools", "tool_choice", "parallel_tool_calls"),
)


class Session:
    def __init__(
        self,
        service: Service,
        settings: Settings,
        turn_taking: Callable[[], TurnTaking],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.id = new_id("sess")
        self.outbox = Outbox()
        self._history = History(self.outbox, service.args.limits.text_characters)
        self._shared = SessionState(service, settings, self.outbox, self._history, clock)
        self._ears = AudioInputStream(self._shared, self, turn_taking)
        self._transcripts = Transcripts(self._shared)
        self.duplex = settings.duplex
        self._replies = (DuplexReplies if self.duplex else Replies)(self._shared)
        self.outbox.send("session.created", session=settings.shown(self.id))

    @property
    def runs(self) -> list[Run]:
        turn = self._ears.turn
        early = [turn.audio_input] if turn and turn.audio_input else []
        runs = (*self._transcripts.runs, *early, *self._replies.runs)
        return [run for run in runs if not run.ended]

    @property
    def busy(self) -> bool:
        """The client is far ahead, and its next event should wait."""
        return self._transcripts.busy or self._replies.busy

    @property
    def behind(self) -> bool:
        """A long append is heard a second at a time, by calls to `listen`."""
        return self._ears.buffer.behind

    def receive(self, event: events.ClientEvent | Malformed) -> None:
        while self.behind:
            self.listen()
        try:
            self._obey(event)
        except OmniError as error:
            self.outbox.error(error, event.event_id)
        self.listen()

    def listen(self) -> None:
        if self.behind:
            self._ears.listen()
        self.advance()

    def advance(self) -> None:
        self._transcripts.advance()
        self._replies.advance(self._ears.turn)

    def heard(self, audio: Array) -> None:
        self._replies.heard(audio)

    def interrupted(self) -> None:
        self._replies.interrupt()

    def committed(self, turn: Turn, wants_answer: bool) -> None:
        assert turn.item
        self._transcripts.add(turn.item)
        self._replies.committed(turn, wants_answer)

    def _obey(self, event: events.ClientEvent | Malformed) -> None:
        shared = self._shared
        match event:
            case Malformed():
                raise event.error
            case events.Update():
                with within("session"):
                    self._replies.allow(settings := shared.settings.updated(event.session))
                shared.settings = settings
                self.outbox.send("session.updated", session=shared.settings.shown(self.id))
                self._ears.settings_changed()
            case events.Append():
                self._ears.append(event.audio)
            case events.Commit():
                self._ears.commit()
            case events.Clear():
                self._ears.clear()
            case events.CreateItem():
                self._create_item(event)
            case events.Retrieve():
                item = self._history.find(event.item_id, "item_retrieve_invalid_item_id")
                shown = item.shown(shared.settings.input.format.type)
                self.outbox.send("conversation.item.retrieved", item=shown)
            case events.Delete():
                item = self._history.find(event.item_id, "item_delete_invalid_item_id")
                self._replies.deleted(item)
                self._transcripts.deleted(item)
                self._history.items.remove(item)
                self.outbox.send("conversation.item.deleted", item_id=item.id)
            case events.Truncate():
                self._truncate(event)
            case events.CreateResponse():
                with within("response"):
                    self._create_response(event.response)
            case events.Cancel():
                self._cancel(event.response_id)

    def _create_item(self, event: events.CreateItem) -> None:
        history, shared, turn = self._history, self._shared, self._ears.turn
        with within("item"):
            item = item_of(event.item, history.items, shared.settings, shared.service)
        if any(other and other.id == item.id for other in (turn, *history.items)):
            problem = f"the conversation already has an item '{item.id}'"
            raise Refusal("item_create_duplicate_item_id", problem, "item.id")
        place = 0 if event.previous_item_id == "root" else None
        if event.previous_item_id not in (None, "", "root"):
            code = "item_create_invalid_previous_item_id"
            previous = history.find(str(event.previous_item_id), code, "previous_item_id")
            place = history.items.index(previous) + 1
        self._replies.admit(item)
        history.add(item, place)
        history.announce(item, "added", "done")
        self._transcripts.add(item)

    def _truncate(self, event: events.Truncate) -> None:
        item = self._history.find(event.item_id, "item_truncate_invalid_item_id")
        if not isinstance(speech := item.parts[0] if item.parts else None, Speech):
            problem = "only an assistant's audio can be truncated"
            raise Refusal("unsupported_content_type", problem, "item_id")
        self._replies.cancel(lambda response: item in response.output)
        self._replies.playhead.stop(speech)
        speech.truncated = min(speech.truncated, speech.seconds, event.audio_end_ms / 1000)
        speech.cut(speech.truncated)
        self.outbox.send(
            "conversation.item.truncated",
            item_id=item.id,
            content_index=0,
            audio_end_ms=round(speech.truncated * 1000),
        )

    def _create_response(self, asked: events.ResponseFields) -> None:
        shared, extra = self._shared, asked.model_extra or {}
        if not shared.settings.converses:
            raise InvalidRequest("a transcription session has no responses")
        changes = {key: extra[key] for key in OVERRIDES if key in extra}
        settings = shared.settings.updated(changes) if changes else shared.settings
        own_input = asked.input is not None
        items, new = (
            self._input(asked.input or []) if own_input else (self._replies.remembered(), [])
        )
        reading = text_to_read(items, own_input, settings, shared.settings)
        if reading is not None:
            check_length(len(reading), shared.service.args.limits.speech_characters, "input")
        elif settings.only_reads:
            shared.service.model("chat", "")
            raise InvalidRequest(f"'{settings.fields.model}' can only read a user's text", "input")
        inside = asked.conversation != "none"
        order = Order(settings, items, shared.clock(), own_input, inside, reading, asked.metadata)
        self._replies.create(order)
        for item in new:
            self._transcripts.add(item)

    def _input(self, given: list[events.GivenItem]) -> tuple[list[Item], list[Item]]:
        """All the items, and those that are not references."""
        shared, items, new = self._shared, list[Item](), list[Item]()
        with within("input"):
            check_audio(given, shared.settings, shared.service)
        for number, entry in enumerate(given):
            with within(f"input[{number}]"):
                if entry.type == "item_reference":
                    items.append(self._history.find(entry.id, "item_not_found", "id"))
                else:
                    new.append(item_of(entry, items, shared.settings, shared.service))
                    items.append(new[-1])
        size = sum(item.characters for item in items)
        check_length(size, shared.service.args.limits.text_characters, "input")
        return items, new

    def _cancel(self, response_id: str | None) -> None:
        stopped = self._replies.cancel(
            lambda response: response.id == response_id if response_id else response.order.inside
        )
        if not response_id:
            self._replies.hush(in_turn=bool(self._ears.turn))
        if not stopped:
            # LiveKit knows this error by its first words.
            raise Refusal("response_cancel_not_active", "Cancellation failed: no active response")
