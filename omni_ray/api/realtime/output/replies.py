"""A session's responses: when each starts, and what stops it."""

from collections.abc import Callable, Sequence

from omni_ray.api.realtime.conversation.items import Item
from omni_ray.api.realtime.conversation.prompt import answer_to, oldest, too_long
from omni_ray.api.realtime.input.audio import Turn
from omni_ray.api.realtime.jobs import Answer, Read, Run
from omni_ray.api.realtime.output.playhead import Playhead
from omni_ray.api.realtime.output.response import Order, Response
from omni_ray.api.realtime.settings import Settings
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import Refusal
from omni_ray.errors import ContextTooLong, OmniError
from omni_ray.payload import Array

MOST_OPEN, MOST_BYTES = 256, 2**25


class Replies:
    def __init__(self, shared: SessionState) -> None:
        self.playhead = Playhead(shared.clock)
        self._shared = shared
        self._open: list[Response] = []
        self._draft: Run | None = None  # an answer to a turn that has only paused
        self._latest: Turn | None = None  # since the last answer
        self._owed: list[Item] = []  # turns that wait for an answer

    @property
    def runs(self) -> list[Run]:
        return [run for run in (self._draft, *(response.run for response in self._open)) if run]

    @property
    def busy(self) -> bool:
        size = sum(response.size for response in self._open)
        return len(self._open) >= MOST_OPEN or size > MOST_BYTES

    def remembered(self) -> list[Item]:
        return [item for item in self._shared.history.items if not item.forgotten]

    def heard(self, audio: Array) -> None:
        """Only a duplex model hears audio that is in no item."""

    def admit(self, item: Item) -> None:
        """Raises if the client may not add it."""

    def allow(self, settings: Settings) -> None:
        """Raises if the client may not change to them."""

    def committed(self, turn: Turn, wants_answer: bool) -> None:
        self._latest = turn
        if turn.item and wants_answer and self._answers:
            self._owed.append(turn.item)

    def deleted(self, item: Item) -> None:
        self.cancel(lambda response: item in response.output)
        for response in self._open:
            response.order.items = [other for other in response.order.items if other is not item]

    def hush(self, in_turn: bool) -> None:
        """The client wants silence: of a reply that is still playing, or is yet to begin."""
        self.playhead.stop()
        if not in_turn:
            self._owed = []

    def create(self, order: Order) -> None:
        if order.inside and order.reading is None:
            if self._replying:
                problem = "the conversation already has a response in progress"
                raise Refusal("conversation_already_has_active_response", problem)
            if (turn := self._latest) and turn.item in order.items[-1:]:
                order.spans = turn.spans
                order.began = turn.silent_from if self._owed else order.began
            order.owed, self._owed, self._latest = self._owed, [], None
        self._open.append(Response(order, self._shared, self.playhead))

    def interrupt(self) -> None:
        """Only text outside the conversation goes on: it talks over no one."""
        stopped = self.cancel(
            lambda it: it.order.inside or it.order.settings.spoken, "turn_detected"
        )
        self.playhead.stop()
        for response in stopped:
            if not any(item.words for item in response.output):  # it may only be a cough
                self._owed[:0] = response.order.owed

    def cancel(
        self, chosen: Callable[[Response], bool], reason: str = "client_cancelled"
    ) -> list[Response]:
        stopped = list(filter(chosen, self._open))
        for response in stopped:
            self._open.remove(response)
            response.cancel(reason)
        return stopped

    def advance(self, turn: Turn | None) -> None:
        """`turn` is the one that the user is in."""
        self._serve()
        self._owed = [item for item in self._owed if item in self._shared.history.items]
        if self._owed and not turn and not self._replying:
            self._answer_owed()
            self._serve()
        rules = self._shared.settings.input.turn_detection
        work = None
        if turn and turn.item and rules and rules.create_response and self._answers:
            items = [*self.remembered(), turn.item]
            if not self._replying and self._said_something([turn.item]):
                work = self._work(Order(self._shared.settings, items, 0))
        self._draft = self._run_of(work) if work else None

    @property
    def _answers(self) -> bool:
        return self._shared.settings.converses and not self._shared.settings.only_reads

    @property
    def _replying(self) -> bool:
        return any(response.order.inside for response in self._open)

    def _answer_owed(self) -> None:
        said = self._said_something(self._owed)
        if said and self._answers:
            self.create(Order(self._shared.settings, self.remembered(), self._shared.clock()))
        elif said is not None:  # a cough
            self._owed = []

    def _said_something(self, items: Sequence[Item]) -> bool | None:
        """None if it is too soon to tell."""
        parts = [part for item in items for part in item.utterances]
        if any(self._shared.multimodal or part.words or part.error for part in parts):
            return True
        return None if any(part.pending for part in parts) else False

    def _serve(self) -> None:
        # Each lane serves one response at a time, so that speech never interleaves.
        taken = set()
        for response in list(self._open):
            order = response.order
            lane = "speech" if order.settings.spoken else "reply" if order.inside else "aside"
            if lane in taken or not self._step(response):
                taken.add(lane)
            else:
                self._open.remove(response)

    def _step(self, response: Response) -> bool:
        """Whether the response has ended."""
        order = response.order
        if not response.run:
            if not (work := self._work(order)):
                return False
            if error := self._misheard(order):
                response.fail(error)
                return True
            response.run = self._run_of(work)
        run = response.run
        while run.chunks:
            response.take(run.chunks.pop(0))
            # Only now that the shorter prompt is known to fit.
            while order.forgotten:
                order.forgotten.pop().forgotten = True
        if not run.ended:
            return False
        if isinstance(run.error, ContextTooLong) and not (order.own_input or response.output):
            old = set(oldest(order.items, order.settings))
            if old:
                order.forgotten += old if order.inside else ()
                order.items = [item for item in order.items if item not in old]
                response.run = None
                return self._step(response)
            # Or the next turn would forget everything on its way to this item.
            for item in too_long(order.items, order.settings) if order.inside else ():
                item.forgotten = True
        if run.error:
            response.fail(run.error)
        else:
            response.finish()
        return True

    def _work(self, order: Order) -> Answer | Read | None:
        if order.reading is not None:
            return Read(order.reading, order.settings.voice)
        return answer_to(order.items, order.settings, self._shared.multimodal, not order.own_input)

    def _run_of(self, work: Answer | Read) -> Run:
        """The draft, if it is this very work."""
        if self._draft and self._draft.work == work:
            run, self._draft = self._draft, None
            return run
        return Run(work)

    def _misheard(self, order: Order) -> OmniError | None:
        """An answer to words that were lost would be a guess."""
        if self._shared.multimodal or order.reading is not None:
            return None
        parts = [part for item in order.items[-1:] for part in item.utterances]
        errors = (part.audio_input.error if part.audio_input else part.error for part in parts)
        return next(filter(None, errors), None)
