"""Barge-in: decides from short transcripts whether speech during an answer interrupts it."""

from dataclasses import dataclass
from difflib import SequenceMatcher

from omni_ray.api.realtime.input.buffer import InputAudioBuffer
from omni_ray.api.realtime.input.pause import Wait
from omni_ray.api.realtime.input.turns import samples
from omni_ray.api.realtime.jobs import TranscribeRequest, TranscriptionJob
from omni_ray.api.realtime.state import SessionState
from omni_ray.messages import TranscribeOptions
from omni_ray.pipeline.transcripts import joined_text
from omni_ray.text.backchannels import kind_of, words_of

# The first probe leaves the ASR a quarter of a second, of the half that a barge-in may take.
FIRST_PROBE_MS, WINDOW_MS = 256, 2000
# Later ones come ever less often, so that a radio in the room does not keep the ASR busy.
SHORTEST_GAP_MS, LONGEST_GAP_MS = 128, 512
PROBE_SECONDS = 1.5  # a slower or failed probe counts as an interruption
ECHO_SHARE = 0.6


@dataclass(frozen=True)
class PlayingAnswer:
    """What the caller is hearing."""

    recent_text: str  # the last few seconds, which an echo would repeat
    invites_reply: bool  # it has just asked a question, or is ending


class Overlap:
    """Speech that began while an answer played. Each probe transcribes its last two seconds."""

    def __init__(
        self, state: SessionState, buffer: InputAudioBuffer, answer: PlayingAnswer, onset: int
    ) -> None:
        self.probe: TranscriptionJob | None = None
        self.wait: Wait | None = None  # for `probe`
        self._state = state
        self._buffer = buffer
        self._answer = answer
        self._probed_until = onset
        self.on_voice(onset)

    def on_voice(self, onset: int) -> None:
        """Speech began, or began again, at this sample."""
        self._onset, self._next_probe_at = onset, onset + samples(FIRST_PROBE_MS)

    def advance(self, answer: PlayingAnswer | None, silent_from: int | None) -> bool:
        """Read the last probe, and start the next that is due. Return whether to interrupt."""
        now, end = self._state.clock(), self._buffer.end
        if self.probe and self.wait:
            if not self.probe.done:
                return self._stop(now >= self.wait.deadline)
            finished = silent_from is not None and silent_from <= self._probed_until
            if self._stop(self.interrupts(self.probe, finished)):
                return True
            self.probe = self.wait = None
        # At a pause, the last probe must have heard all of the speech.
        if end >= self._next_probe_at if silent_from is None else silent_from > self._probed_until:
            self._answer = answer or self._answer
            self._start_probe(end, now)
        return False

    def interrupts(self, transcription: TranscriptionJob, finished: bool) -> bool:
        """Whether this transcript is a bid for the floor. `finished`: no word of it is cut."""
        if transcription.error:
            return True
        text = joined_text(transcription.chunks)
        kind = kind_of(text)
        if kind == "noise" or self._is_echo(text):
            return False
        return kind != "backchannel" or self._answer.invites_reply

    def _stop(self, interrupts: bool) -> bool:
        if interrupts:
            self.probe = self.wait = None
        return interrupts

    def _start_probe(self, end: int, now: float) -> None:
        settings = self._state.settings
        self._buffer.drop(end - samples(WINDOW_MS))
        language = settings.transcribe_options.language or self._state.speech_context.language
        options = TranscribeOptions(language=language)
        request = TranscribeRequest(self._buffer.until(end), options, settings.asr)
        self.probe, self.wait = TranscriptionJob(request), Wait(end, now, now + PROBE_SECONDS)
        gap = min(max((end - self._onset) // 3, samples(SHORTEST_GAP_MS)), samples(LONGEST_GAP_MS))
        self._probed_until, self._next_probe_at = end, end + gap

    def _is_echo(self, text: str) -> bool:
        """Whether these are the answer's own words. The echo canceller may have missed them."""
        heard, said = words_of(text), words_of(self._answer.recent_text)
        blocks = SequenceMatcher(None, heard, said, autojunk=False).get_matching_blocks()
        return sum(block.size for block in blocks) >= ECHO_SHARE * len(heard)
