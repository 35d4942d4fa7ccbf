"""Schedules responses in half duplex: turn-taking, barge-in, cancellation and speculation."""

import math
from collections.abc import Callable, Sequence

from omni_ray.api.realtime.conversation import notes, prompt
from omni_ray.api.realtime.conversation.items import Item, ItemPart
from omni_ray.api.realtime.input.overlap_verdict import PlayingAnswer
from omni_ray.api.realtime.input.user_turn import Turn
from omni_ray.api.realtime.jobs import AnyJob, JobRequest, ReadAloudRequest, ResponseJob
from omni_ray.api.realtime.output.interruption import Interruption, InterruptionTracker
from omni_ray.api.realtime.output.playhead import Playhead
from omni_ray.api.realtime.output.response import Response, ResponseRequest
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import RealtimeError
from omni_ray.errors import ContextTooLong, OmniError
from omni_ray.payload import Array
from omni_ray.pipeline.usage import UsageMeter

MOST_OPEN, MOST_BYTES = 256, 2**25
REACTION_SECONDS = 1  # within which a client's `response.cancel` only follows our `speech_started`


class ResponseScheduler:
    def __init__(self, state: SessionState) -> None:
        estimate = Playhead(state.clock, state.cleaner.on_playback_stopped)
        self.playhead: Playhead = state.output_buffer or estimate
        self._state = state
        self._open: list[Response] = []
        self._speculative: ResponseJob | None = None  # answers a turn that has only paused
        self._latest_turn: Turn | None = None  # since the last answer
        self._unanswered: list[Item] = []  # turns that VAD wants answered, and notes to relay
        self._interruptions = InterruptionTracker(self.playhead)
        self._barged_in_at = -math.inf

    @property
    def jobs(self) -> list[AnyJob]:
        responses = (*self._interruptions.suspended, *self._open)
        jobs = (self._speculative, *(response.job for response in responses))
        return [job for job in jobs if job]

    @property
    def full(self) -> bool:
        size = sum(response.size for response in self._open)
        return len(self._open) >= MOST_OPEN or size > MOST_BYTES

    @property
    def is_answering(self) -> bool:
        """Whether a response is open, or a turn is waiting for one."""
        return bool(self._open or self._unanswered)

    def playing_answer(self) -> PlayingAnswer | None:
        return self._interruptions.playing_answer(self._open)

    @property
    def quiet_from(self) -> float | None:
        """When the last answer has played, or None while one is being made or is due."""
        is_making = any(response.request.lane != "aside" for response in self._open)
        if is_making or self._unanswered or self._interruptions.pending:
            return None
        return self.playhead.ends_at

    def on_audio(self, audio: Array) -> None:
        """Take the input audio as it comes. Only a duplex model needs it."""

    def on_client_item(self, item: Item) -> None:
        """Take an item from the client, or raise to refuse it. Only duplex does either."""

    def on_note(self, item: Item, wants_reply: bool) -> None:
        """Take a note that has joined the conversation. It may outdate a reply that is unheard."""

        def is_outdated(response: Response) -> bool:
            is_holding = not response.request.turns
            is_unheard = not response.audio.seconds and response.request.text_to_read is None
            return is_unheard and (wants_reply or is_holding)

        for response in self.cancel(is_outdated):
            self._unanswered[:0] = response.request.turns
        if wants_reply:
            self._unanswered.append(item)

    def ask_to_hold(self) -> None:
        """Have the LLM fill the wait for a function's result, unless someone has the floor."""
        state = self._state
        if not (self.is_answering or self._interruptions.pending):
            items = [*state.history.in_context, Item("user", [ItemPart(notes.HOLD_ON)])]
            self.create(ResponseRequest(_without_tools(state.settings), items, state.clock()))

    def check_update(self, settings: SessionSettings) -> None:
        """Raise if the session may not change to these settings."""

    def on_commit(self, turn: Turn, create_response: bool) -> None:
        self._latest_turn = turn
        if turn.item and create_response and self._state.settings.can_reply:
            self._unanswered.append(turn.item)

    def on_delete(self, item: Item) -> None:
        self.cancel(lambda response: item in response.output)
        self._interruptions.on_delete(item)
        for request in (response.request for response in self._open):
            request.items = [other for other in request.items if other is not item]

    def silence(self, user_speaking: bool) -> None:
        """Stop a reply that is still playing, or has yet to begin, for `response.cancel`."""
        self.playhead.stop()
        if not user_speaking and self._state.clock() > self._barged_in_at + REACTION_SECONDS:
            self._unanswered, self._interruptions.pending = [], None

    def create(self, request: ResponseRequest) -> None:
        if not request.out_of_band and request.text_to_read is None:
            if self._replying:
                problem = "the conversation already has a response in progress"
                raise RealtimeError("conversation_already_has_active_response", problem)
            if (turn := self._latest_turn) and turn.item in request.items[-1:]:
                request.spans = turn.spans
                if self._unanswered:
                    request.started_at = turn.silent_from
            request.turns, self._unanswered = self._unanswered, []
            self._latest_turn = None
        if request.lane != "aside":
            self._interruptions.pending = None
        self._open.append(Response(request, self._state, self.playhead))

    def barge_in(self, turn: Turn | None = None) -> None:
        """Cancel the responses, and cut them to what has played."""
        self._interruptions.suspend(turn, self._open)
        if turn and turn.overlap:  # it may be committed at once, before the client reacts
            self._barged_in_at = self._state.clock()
        # Only out-of-band text goes on, since it talks over no one.
        cancelled = self.cancel(lambda response: response.request.lane != "aside", "turn_detected")
        self.playhead.stop()
        for response in cancelled:
            # If none of it was heard, its turns still need an answer: this may only be a cough.
            was_heard = any(item.current_text for item in response.output)
            if not (was_heard or response in self._interruptions.suspended):
                self._unanswered[:0] = response.request.turns

    def cancel(
        self, matches: Callable[[Response], bool], reason: str = "client_cancelled"
    ) -> list[Response]:
        cancelled = list(filter(matches, self._open))
        for response in cancelled:
            self._open.remove(response)
            response.cancel(reason)
        return cancelled

    def advance(self, turn: Turn | None) -> None:
        """Step the responses, answer finished turns, and speculate on the user's current `turn`."""
        state = self._state
        self._step_lanes()
        self._unanswered = [item for item in self._unanswered if item in state.history.items]
        if self._interruptions.pending:
            self._settle(self._interruptions.pending, user_speaking=bool(turn))
        if self._unanswered and not (turn or self._replying or self._interruptions.pending):
            self._answer_turns()
        paused_turn = turn.item if turn and not self._interruptions.pending else None
        request = self._speculative_request(paused_turn) if paused_turn else None
        self._speculative = self._job_for(request) if request else None
        if self._speculative and not self._speculative.own_usage:
            self._speculative.own_usage = UsageMeter()

    @property
    def _replying(self) -> bool:
        return any(not response.request.out_of_band for response in self._open)

    def _settle(self, interruption: Interruption, user_speaking: bool) -> None:
        """Forget the answers that a real barge-in cut. Resume them after a false one."""
        turn, detection = interruption.turn, self._state.settings.input.turn_detection
        may_resume = turn.is_in_doubt and detection and detection.create_response
        if may_resume and user_speaking:
            return
        self._interruptions.pending = None
        if may_resume and turn.was_false_alarm and turn.item in self._unanswered:
            self._unanswered = [item for item in self._unanswered if item is not turn.item]
            self._open += filter(None, (cut.resumed() for cut in interruption.responses))
            self._step_lanes()

    def _answer_turns(self) -> None:
        state, latest = self._state, self._latest_turn
        has_speech = self._has_speech(self._unanswered)
        silence = latest.draft if latest and latest.timed_out else None
        if not state.settings.can_reply:
            self._unanswered = []
        elif silence and not silence.current_text:
            if not silence.pending:
                self._prompt_silent_user()
        elif has_speech:
            self.create(ResponseRequest(state.settings, state.history.in_context, state.clock()))
        elif has_speech is not None and any(not item.audio_parts for item in self._unanswered):
            # Notes to relay. A call would bring another note, and that another call.
            settings = _without_tools(state.settings)
            self.create(ResponseRequest(settings, state.history.in_context, state.clock()))
        elif has_speech is not None:  # a cough
            self._unanswered = []
        self._step_lanes()

    def _prompt_silent_user(self) -> None:
        """Say the config's `idle_prompt`, or else have the LLM word one."""
        state = self._state
        self._unanswered, self._latest_turn = [], None
        items = [*state.history.in_context, Item("user", [ItemPart(notes.IDLE)])]
        text = state.service.args.idle_prompt
        self.create(ResponseRequest(state.settings, items, state.clock(), text_to_read=text))

    def _speculative_request(self, paused_turn: Item) -> JobRequest | None:
        """The reply that would be due if the turn ended at this pause."""
        settings = self._state.settings
        detection = settings.input.turn_detection
        will_reply = detection and detection.create_response and settings.can_reply
        if not will_reply or self._replying or not self._has_speech([paused_turn]):
            return None
        items = [*self._state.history.in_context, paused_turn]
        return self._job_request(ResponseRequest(settings, items, 0))

    def _has_speech(self, items: Sequence[Item]) -> bool | None:
        """Whether the turns hold more than noise, or None while their transcripts are pending."""
        parts = [part for item in items for part in item.audio_parts]
        if any(
            self._state.settings.multimodal or part.current_text or part.error for part in parts
        ):
            return True
        return None if any(part.pending for part in parts) else False

    def _step_lanes(self) -> None:
        busy_lanes = set()
        for response in list(self._open):
            if response.request.lane in busy_lanes or not self._step(response):
                busy_lanes.add(response.request.lane)
            else:
                self._open.remove(response)
                self._interruptions.on_ended(response)

    def _step(self, response: Response) -> bool:
        """Start a response's job, or send its new chunks. Return whether the response has ended."""
        request = response.request
        if not response.job:
            if not (job_request := self._job_request(request)):
                return False
            if error := self._transcription_error(request):
                response.fail(error)
                return True
            response.job = self._job_for(job_request)
            if speculated := response.job.own_usage:
                speculated.forward_to(self._state.usage)
        job = response.job
        while job.chunks:
            response.add(job.chunks.pop(0))
            while request.to_evict:  # only now that the shorter prompt is known to fit
                request.to_evict.pop().evicted = True
        if not job.done:
            return False
        overflowed = isinstance(job.error, ContextTooLong) and not response.output
        if overflowed and not request.own_input and self._shorten_prompt(request):
            response.job = None
            return self._step(response)
        if job.error:
            response.fail(job.error)
        else:
            response.finish()
        return True

    def _shorten_prompt(self, request: ResponseRequest) -> bool:
        """Drop old turns from a request that overflowed the context. Return whether any went."""
        old = set(prompt.items_to_evict(request.items, request.settings))
        request.items = [item for item in request.items if item not in old]
        if not request.out_of_band:
            request.to_evict += old
            if not old:  # or the next turn would evict everything on its way to this item
                for item in prompt.oversized_items(request.items, request.settings):
                    item.evicted = True
        return bool(old)

    def _job_request(self, request: ResponseRequest) -> JobRequest | None:
        if request.text_to_read is not None:
            return ReadAloudRequest(request.text_to_read, request.settings.voice)
        multimodal, can_evict = request.settings.multimodal, not request.own_input
        return prompt.build_reply_request(request.items, request.settings, multimodal, can_evict)

    def _job_for(self, request: JobRequest) -> ResponseJob:
        """Take over the speculative job if its request is equal, or else make a new one."""
        if self._speculative and self._speculative.request == request:
            job, self._speculative = self._speculative, None
            return job
        return ResponseJob(request)

    def _transcription_error(self, request: ResponseRequest) -> OmniError | None:
        """The last item's failed transcription, if the reply needs it: it would be a guess."""
        if request.settings.multimodal or request.text_to_read is not None:
            return None
        parts = [part for item in request.items[-1:] for part in item.audio_parts]
        errors = (part.transcription.error if part.transcription else part.error for part in parts)
        return next(filter(None, errors), None)


def _without_tools(settings: SessionSettings) -> SessionSettings:
    return settings.updated({"tool_choice": "none"})
