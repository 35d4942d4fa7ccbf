"""Live captions: sends a turn's stable words as transcription deltas, while the caller speaks.

Each pass transcribes only the last few seconds: some words that were sent, and all since. So a
pass costs the same however long the turn is. A word is stable once a little audio follows it.
Waiting for two passes to agree would add a whole interval to each word's delay.
"""

from dataclasses import dataclass, field, replace
from itertools import takewhile

from omni_ray.api.realtime.conversation.items import InputAudioPart, Item
from omni_ray.api.realtime.input.buffer import InputAudioBuffer
from omni_ray.api.realtime.input.caption_log import CaptionLog
from omni_ray.api.realtime.input.caption_pace import CaptionPace
from omni_ray.api.realtime.input.transcripts import EVENT, TranscriptQueue
from omni_ray.api.realtime.jobs import AnyJob, TranscribeRequest, TranscriptionJob
from omni_ray.api.realtime.state import SessionState
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.messages import TranscriptChunk
from omni_ray.pipeline.call_turn import PHRASE_SECONDS, TurnContext, is_sure
from omni_ray.pipeline.timed_text import TimedUnit
from omni_ray.text.overlap import letters

STABLE_AFTER_SECONDS = 0.25  # the model guesses at a word that the clip's end cuts
CONTEXT_SECONDS = 2.5  # of words that were sent, to hear the next ones by
LONGEST_PASS_SECONDS = 15  # after a backlog, passes of this length catch up
QUIET_SECONDS = 2  # without a word, after which a pass need not look further back


@dataclass(eq=False)
class _Pass:
    """The transcription of a stretch of the turn, in seconds from the turn's start."""

    job: TranscriptionJob
    start: float
    end: float


@dataclass(eq=False)
class _CaptionedTurn:
    item_id: str
    log: CaptionLog = field(default_factory=CaptionLog)
    start: float = 0.0  # of the next pass
    running: _Pass | None = None
    used_draft: InputAudioPart | None = None
    language: str | None = None  # as last detected
    punctuation: str = ""  # after the last word, which waits for the next


class Captioner:
    def __init__(
        self, state: SessionState, buffer: InputAudioBuffer, transcripts: TranscriptQueue
    ) -> None:
        self._state = state
        self._buffer = buffer
        self._transcripts = transcripts
        self._pace = CaptionPace()
        self._turn: _CaptionedTurn | None = None

    @property
    def jobs(self) -> list[AnyJob]:
        return [self._turn.running.job] if self._turn and self._turn.running else []

    def advance(self, item_id: str | None, draft: InputAudioPart | None) -> None:
        """Caption the buffer, which will be committed as `item_id`.

        `draft` is the transcription of all of it, while the caller pauses.
        """
        now, turn = self._state.clock(), self._turn
        if not turn or turn.item_id != item_id:
            self._turn = _CaptionedTurn(item_id) if item_id else None
            self._pace.restart(now, self._buffer.end)
        elif not self._is_wanted:
            turn.running = None
        elif turn.running and turn.running.job.done:
            self._pace.on_pass_done(now)
            self._finish_pass(turn, turn.running)
        elif not (turn.running or self._buffer.has_unread):
            self._start_if_due(turn, draft, now)

    def on_commit(self, item: Item) -> None:
        """Queue the turn's transcript, whose deltas go on from the captions."""
        turn, self._turn = self._turn, None
        log = turn.log if turn and turn.item_id == item.id else CaptionLog()
        self._transcripts.add_turn(item, log)

    @property
    def _is_wanted(self) -> bool:
        settings = self._state.settings
        return bool(self._state.service.args.captions and settings.input.transcription)

    def _start_if_due(self, turn: _CaptionedTurn, draft: InputAudioPart | None, now: float) -> None:
        job, pipeline = draft.transcription if draft else None, self._state.service.pipeline
        is_free = bool(job and job.done and not job.error)
        others_wait = not is_free and bool(pipeline.waiting or (job and not job.done))
        is_due = self._pace.is_due(now, self._buffer.end, others_wait)
        # LiveKit joins deltas whatever their item, so those of earlier turns must be over.
        if self._transcripts or not (is_due or (is_free and turn.log)):
            return
        if not (job and is_free):
            self._start_pass(turn)
        elif draft is not turn.used_draft:
            turn.used_draft = draft
            turn.language = next((window.language for window in job.chunks), turn.language)
            self._send(turn, turn.log.unsent(job.chunks), self._buffer.seconds)
        else:
            return  # nothing has been said since
        self._pace.restart(now, self._buffer.end)

    def _start_pass(self, turn: _CaptionedTurn) -> None:
        settings, buffer = self._state.settings, self._buffer
        start, end = turn.start, min(buffer.seconds, turn.start + LONGEST_PASS_SECONDS)
        clip = buffer.between(*(buffer.start + round(time * SAMPLE_RATE) for time in (start, end)))
        audio_input = settings.asr.audio_input if settings.asr else None
        timed = bool(audio_input and audio_input.times_words)
        options = replace(settings.transcribe_options, words=timed)
        if turn.log and turn.language:
            context = TurnContext((turn.language,), settled=True)
        elif end - start > PHRASE_SECONDS:
            context = self._state.speech_context.for_turn(settings)
        else:
            context = TurnContext()  # only detect the language: this turn may be changing it
        job = TranscriptionJob(TranscribeRequest(clip, options, settings.asr, context))
        turn.running = _Pass(job, start, end)

    def _finish_pass(self, turn: _CaptionedTurn, done: _Pass) -> None:
        turn.running = None
        if done.job.error:  # the turn's own transcription reports a failure that lasts
            return
        windows = [window for window in done.job.chunks if window.text]
        unsent = turn.log.unsent(windows, done.start)
        if windows:
            is_clear = bool(turn.log) or self._language_is_clear(turn, windows[0])
            turn.language = windows[0].language
            if is_clear:
                self._send(turn, unsent, done.end - STABLE_AFTER_SECONDS)
        is_quiet = not any(letters(unit.text) for unit in unsent)
        is_quiet &= turn.log.until < done.end - QUIET_SECONDS
        is_stuck = turn.start == done.start and done.end >= done.start + LONGEST_PASS_SECONDS
        if is_quiet or is_stuck:
            turn.start = max(turn.start, done.end - QUIET_SECONDS)

    def _language_is_clear(self, turn: _CaptionedTurn, window: TranscriptChunk) -> bool:
        """A turn's first second is often taken for another language, and a caption is for good."""
        context = self._state.speech_context.for_turn(self._state.settings)
        if context.languages:
            return context.accepts(window)
        return is_sure(window) or window.language == turn.language

    def _send(self, turn: _CaptionedTurn, unsent: list[TimedUnit], until: float) -> None:
        """Send the words that were over by then."""
        stable = list(takewhile(lambda unit: unit.end <= until and letters(unit.text), unsent))
        if not stable:
            return
        delta = "".join(unit.text for unit in stable)
        if not turn.log:
            delta = delta.lstrip()
        elif turn.start > turn.log.until and letters(delta.lstrip()[0]):
            delta = turn.punctuation + delta  # this pass did not hear the words before the pause
        turn.punctuation = "" if letters(unsent[-1].text) else unsent[-1].text
        turn.log.add(stable)
        context_start = turn.log.until - CONTEXT_SECONDS
        word_start = turn.log.word_start_before(context_start)
        turn.start = max(turn.start, word_start, context_start - QUIET_SECONDS)
        self._state.outbox.send(
            f"{EVENT}.delta", item_id=turn.item_id, content_index=0, delta=delta
        )
