"""Client delegation: the model hands a request to the application, which appends the result."""

from collections import deque
from collections.abc import Callable
from typing import Literal

from cachetools import LRUCache

from omni_ray.api.inputs.body import check_length
from omni_ray.api.live.wire import LiveOutbox
from omni_ray.api.realtime.conversation.notes import Note, NoteKind
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.wire import RealtimeError, new_id
from omni_ray.api.schemas.events import ClientItem, Content, CreateResponse, ResponseFields

# With `auto` the model decides, by calling the tool. With `always`, every turn is delegated.
DelegationMode = Literal["auto", "always", "never"]
DELEGATE_TOOL = {
    "name": "delegate",
    "description": "Hand the user's latest request to the backend, which can look things up and "
    "take actions. Call it for whatever you cannot answer or do yourself.",
}
KEPT_DELEGATIONS = 1000


class Delegator:
    def __init__(
        self,
        session: Session,
        outbox: LiveOutbox,
        mode: DelegationMode,
        longest_speech: int,
        clock: Callable[[], float],
    ) -> None:
        self.mode = mode
        self.acknowledgement_delay_ms: int | None = None
        self._session, self._outbox, self._clock = session, outbox, clock
        self._calls = LRUCache[str, str | None](KEPT_DELEGATIONS)  # each one's function call
        self._unannounced: deque[str] = deque()
        self._acknowledge_at: float | None = None
        self._to_read = ""  # once the user has stopped speaking
        self._longest_speech = longest_speech

    def delegate(self, call_id: str | None = None, has_spoken: bool = False) -> None:
        """Start a delegation, for the model's function call if it made one."""
        self._unannounced.append(new_id("item"))
        self._calls[self._unannounced[-1]] = call_id
        # With `always` the LLM may be too small to trust, so the client must ask for this.
        delay = self.acknowledgement_delay_ms
        if not has_spoken and (self.mode == "auto" or delay is not None):
            self._acknowledge_at = self._clock() + (delay or 0) / 1000

    def append(self, kind: NoteKind, text: str, delegation_id: str | None) -> None:
        if delegation_id is not None and delegation_id not in self._calls:
            problem = "this session has made no such delegation"
            raise RealtimeError("delegation_not_found", problem, "delegation_id")
        is_answer = kind == "relay" and delegation_id is not None
        if is_answer and self.mode == "always" and not self._session.duplex:
            waiting = f"{self._to_read} {text}".lstrip()
            check_length(len(waiting), self._longest_speech, "content")
            self._to_read = waiting
        else:
            call_id = self._calls[delegation_id] if delegation_id else None
            self._session.add_note(Note(kind, text, call_id))
        if kind != "instructions":
            self._acknowledge_at = None

    def advance(self, now_ms: int) -> None:
        """A delegation carries no task, so it waits until the client has the user's words."""
        while self._unannounced and not self._session.owes_transcript:
            delegation = {
                "id": self._unannounced.popleft(),
                "type": "delegation",
                "target": "client",
            }
            self._outbox.send("session.delegation.created", delegation=delegation, offset_ms=now_ms)
        if self.is_due:
            self._acknowledge_at = None
            self._session.ask_to_hold()
        if self._to_read and not self._session.user_is_speaking:
            self._read_aloud(self._to_read)
            self._to_read = ""

    @property
    def is_due(self) -> bool:
        return self._acknowledge_at is not None and self._acknowledge_at <= self._clock()

    def _read_aloud(self, text: str) -> None:
        message = ClientItem(role="assistant", content=[Content(type="text", text=text)])
        fields = ResponseFields.model_validate({"input": [message], "read_aloud": True})
        self._session.receive(CreateResponse(response=fields))
