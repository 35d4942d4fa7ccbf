"""Barge-in: transcribes speech that overlaps an answer, until it is known to interrupt or not."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from omni_ray.api.realtime.input.buffer import InputAudioBuffer
from omni_ray.api.realtime.input.overlap_verdict import (
    ECHO_SHARE,
    FEW_WORDS,
    Heard,
    PlayingAnswer,
    Verdict,
    judge,
    share_repeated,
)
from omni_ray.api.realtime.input.pause import Wait
from omni_ray.api.realtime.input.turns import milliseconds, samples
from omni_ray.api.realtime.jobs import TranscribeRequest, TranscriptionJob
from omni_ray.api.realtime.state import SessionState
from omni_ray.messages import TranscribeOptions
from omni_ray.pipeline.call_turn import TurnContext
from omni_ray.pipeline.transcripts import joined_text
from omni_ray.text.backchannels import LEXICONS, sort_remark

# The first probe leaves the ASR half of the half second that a barge-in may take.
FIRST_PROBE_MS, LEAD_MS, WINDOW_MS = 224, 300, 2000
# Later ones come ever less often, so that a radio in the room does not keep the ASR busy.
SHORTEST_GAP_MS, LONGEST_GAP_MS = 96, 512
WORD_MS = 160  # a shorter sound is transcribed only if a second run of the VAD finds it too
PROBE_SECONDS = 1.5  # a slower probe stops the answer, as a likely interruption
LONGEST_PROBE_SECONDS = 8  # and this slow, or failed, as a certain one


class Overlap:
    """Speech that began while an answer played. Each probe transcribes its last two seconds."""

    def __init__(
        self,
        state: SessionState,
        buffer: InputAudioBuffer,
        playing: Callable[[], PlayingAnswer | None],
        onset: int,
    ) -> None:
        self.verdict: Verdict = "no"  # by the last probe; `yes` is final
        self.probe: TranscriptionJob | None = None
        self.wait: Wait | None = None  # for `probe`
        self._state = state
        self._buffer = buffer
        self._playing = playing
        self._answer = PlayingAnswer("", invites_reply=False)
        self._probed_until = self._first_onset = onset
        self._unfinished: TranscriptionJob | None = None  # judged before any pause was known
        self.start = onset - samples(LEAD_MS)  # earlier audio has been judged no interruption
        self.on_voice(onset)

    def on_voice(self, onset: int) -> None:
        """Speech began, or began again, at this sample."""
        self._onset, self._next_probe_at = onset, onset + samples(FIRST_PROBE_MS)
        self._texts: deque[str] = deque(maxlen=4)
        self._answer = self._playing() or self._answer

    def advance(self, silent_from: int | None) -> None:
        """Judge the probe if it is done, and start the next if one is due."""
        now, end = self._state.clock(), self._buffer.end
        if self.probe and self.wait and not self.probe.done:
            self._check_deadline(self.wait, now)
            return
        # At a pause, the last probe must have heard all of the speech. It then says more.
        finished = silent_from is not None and silent_from <= self._probed_until
        if probe := self.probe or (self._unfinished if finished else None):
            ongoing_ms = milliseconds(end - self._onset) if silent_from is None else 0
            self.verdict = self._judge(probe, ongoing_ms, finished)
            self.probe, self.wait, self._unfinished = None, None, None if finished else probe
        is_due = end >= self._next_probe_at if silent_from is None else not finished
        if is_due and self.verdict != "yes":
            self._start_probe(silent_from or end, end, now)

    def review(self, transcript: str) -> None:
        """Settle a barge-in that is still in doubt at a pause, by the turn's own transcript."""
        remark = sort_remark(transcript, self._language)
        if (
            self._state.cleaner.echo_found
            and share_repeated(transcript, self._answer) >= ECHO_SHARE
        ):
            self.verdict = "no"
        elif self.verdict == "likely":
            is_reply = remark.agrees and self._answer.invites_reply
            self.verdict = "yes" if remark.words or remark.commands or is_reply else "no"
        elif remark.commands and len(remark.words) <= FEW_WORDS:  # more may be an echo
            self.verdict = "yes"

    def _check_deadline(self, wait: Wait, now: float) -> None:
        if now >= wait.since + LONGEST_PROBE_SECONDS:
            self.verdict, self.probe, self.wait = "yes", None, None
        elif now >= wait.deadline:
            self.verdict = "likely"
            self.wait = replace(wait, deadline=wait.since + LONGEST_PROBE_SECONDS)

    def _start_probe(self, voiced_until: int, end: int, now: float) -> None:
        settings = self._state.settings
        if answer := self._playing():
            self._answer = replace(self._answer, recent_text=answer.recent_text)
        elif self.verdict == "no":  # the speech has outlasted the answer
            self._answer = replace(self._answer, invites_reply=True)
        self.start = max(self.start, end - samples(WINDOW_MS))
        clip = self._buffer.between(self.start, end)
        lexicon = LEXICONS.get(self._language)
        options = TranscribeOptions(
            language=self._language, prompt=lexicon.example if lexicon else ""
        )
        context = TurnContext(is_voice=voiced_until - self._onset >= samples(WORD_MS))
        self.probe = TranscriptionJob(TranscribeRequest(clip, options, settings.asr, context))
        self.wait = Wait(end, now, now + PROBE_SECONDS)
        gap = min(max((end - self._onset) // 3, samples(SHORTEST_GAP_MS)), samples(LONGEST_GAP_MS))
        self._probed_until, self._next_probe_at = end, end + gap

    def _judge(self, probe: TranscriptionJob, ongoing_ms: int, finished: bool) -> Verdict:
        if probe.error:
            return "yes"
        text, lexicon = joined_text(probe.chunks), LEXICONS.get(self._language)
        if not text or (lexicon and text == lexicon.example):  # some models say it back on noise
            return "no"
        voiced_ms, last = milliseconds(self._probed_until - self._onset), probe.chunks[-1]
        heard = Heard(
            text,
            tuple(self._texts),
            self._language,
            last.logprob,
            last.no_speech,
            voiced_ms,
            ongoing_ms,
            finished,
        )
        self._texts.append(text)
        # No caller says the answer's own words for so long.
        is_long = self._probed_until - self._first_onset > samples(WINDOW_MS)
        return judge(heard, self._answer, is_long or self._state.cleaner.echo_found)

    @property
    def _language(self) -> str:
        """A probe is too short to tell its own."""
        state = self._state
        return state.settings.transcribe_options.language or state.speech_context.language or "en"
