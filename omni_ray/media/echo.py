"""Acoustic echo cancellation that is engaged only while an echo is found."""

from collections import deque
from typing import NamedTuple

import numpy as np
from pywebrtc_audio import EchoCanceller

from omni_ray.media.blocks import BLOCK, BlockStream
from omni_ray.media.echo_filter import LEAD, LinearEchoFilter
from omni_ray.media.echo_search import MAX_LAG, WINDOW, EchoSearch, may_be_speech
from omni_ray.media.playback import PlaybackTimeline
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array

# Every length is in samples at 16 kHz.
MS = SAMPLE_RATE // 1000
STEP = 128 * MS  # the most that is cancelled between two searches
# Searches are frequent while they fail, but not for ever: most calls have no echo.
OFTEN, SELDOM, QUICK_SEARCHES = 40 * MS, WINDOW, 30
LOST = 5000 * MS  # of playback with no echo, as when the caller puts on headphones
HEADROOM = LEAD * BLOCK
REVERBERATION = 500 * MS
STOPPING = 100 * MS  # that a player may go on for, from its own buffer
PRIMING = 300 * MS  # of the past, from which a new canceller learns
CLOCK_MEMORY, CLOCK_TOLERANCE = 3000 * MS, 60 * MS
PLAYBACK_MEMORY = CLOCK_MEMORY + MAX_LAG + PRIMING + STEP  # enough for input that is that late
LOUDEST = 4  # an echo's power, over its source's
ONLY_ECHO = 0.02  # of a block's power, left by subtraction


class CleanAudio(NamedTuple):
    """The VAD needs every trace of an echo gone, and ASR needs the caller's words whole."""

    for_asr: Array
    for_vad: Array


class StreamClock:
    """Finds when a stream's samples were recorded, from when they arrive, however late some are."""

    def __init__(self) -> None:
        self.offset = 0  # from a position in the stream to its time
        self._earliest: deque[tuple[int, int]] = deque(maxlen=1000)  # arrival time, and offset

    def update(self, position: int, now: int) -> int:
        """The stream has reached `position`. Return the change in `offset`, which is rare."""
        earliest, offset = self._earliest, now - position
        while earliest and earliest[-1][1] >= offset:
            earliest.pop()
        earliest.append((now, offset))
        while earliest[0][0] < now - CLOCK_MEMORY:
            earliest.popleft()
        if abs(change := earliest[0][1] - self.offset) <= CLOCK_TOLERANCE:
            return 0
        self.offset += change
        return change


class EchoRemover:
    """Takes what a speaker plays out of a microphone's stream. Times are one clock's, in samples.

    Cancelling colours speech, so until an echo is `found` the stream passes untouched. From then on
    it is a `BLOCK` late, cancelled or not, so that switching drops nothing.
    """

    def __init__(self) -> None:
        self.found = False
        self._playback = PlaybackTimeline()
        self._clock = StreamClock()
        self._search = EchoSearch()
        self._position = 0  # in the microphone's stream
        self._heard: Array = np.zeros(PRIMING + STEP, np.float32)  # up to `_position`
        self._searched_at = self._search_due = 0
        self._failed_searches = 0
        self._unmatched = 0  # playback since an echo was last found
        self._lag: int | None = None  # None while there is no echo to cancel
        self._power_gain = 1.0
        self._canceller: BlockStream | None = None

    def play(self, audio: Array, rate: int, start: int, now: int) -> None:
        """Take audio that the speaker plays from `start` on."""
        self._playback.drop_before(now - PLAYBACK_MEMORY)
        self._playback.add(audio, rate, start)

    def stop(self, now: int) -> None:
        """The speaker has been told to drop the rest."""
        self._playback.drop_after(now + STOPPING)

    def process(self, audio: Array, now: int) -> CleanAudio:
        """Take the microphone's next audio, which has arrived by `now`. Return as much."""
        if change := self._clock.update(self._position + len(audio), now):
            self._follow_clock(change)
        self._playback.drop_before(now - PLAYBACK_MEMORY)
        if not len(audio) or not (self._playback or self.found):
            self._position += len(audio)
            return CleanAudio(audio, audio)
        steps = [self._step(audio[start : start + STEP]) for start in range(0, len(audio), STEP)]
        return CleanAudio(*map(np.concatenate, zip(*steps, strict=True)))

    @property
    def _time(self) -> int:
        """Where lag 0 is on the timeline. It errs late, since a lag cannot be negative."""
        return self._position + self._clock.offset + CLOCK_TOLERANCE

    def _follow_clock(self, change: int) -> None:
        self._search = EchoSearch()
        if self._canceller and self._lag is not None and 0 < self._lag + change <= MAX_LAG:
            self._lag += change  # only the estimate has moved, so the reference stays in step

    def _step(self, audio: Array) -> CleanAudio:
        count = len(audio)
        self._position += count
        self._heard = np.concatenate([self._heard[count:], audio])
        if self._playback.plays(self._time - MAX_LAG, self._time):
            self._track_lag(count)
        if self._lag is not None and self._echo_is_due(self._lag):
            return self._cancel(count, self._lag)
        self._canceller = None
        if self.found:
            audio = self._heard[-count - BLOCK : -BLOCK]
        return CleanAudio(audio, audio)

    def _track_lag(self, count: int) -> None:
        """Keep searching once the echo is found: a client starts each answer early or late."""
        self._unmatched += count
        if self._unmatched > LOST:
            self._lag = None
        if self._position < self._search_due:
            return
        self._search_due = self._position + OFTEN
        if not may_be_speech(heard := self._heard[-WINDOW:]):
            return
        played = self._playback.read(self._time - MAX_LAG - WINDOW, self._time)
        lag = self._search.find(heard, played, self._position - self._searched_at, self._lag)
        self._searched_at = self._position
        self._failed_searches = self._failed_searches + 1 if lag is None else 0
        if not 0 < self._failed_searches < QUICK_SEARCHES:
            self._search_due = self._position + SELDOM
        if lag is None:
            return
        self.found, self._unmatched = True, 0
        if lag != self._lag:
            self._lag, self._canceller = lag, None
            source = played[MAX_LAG - lag :][:WINDOW]
            self._power_gain = float(heard.var() / max(source.var(), heard.var() / LOUDEST))

    def _echo_is_due(self, lag: int) -> bool:
        return self._playback.plays(self._time - lag - REVERBERATION, self._time - lag + HEADROOM)

    def _cancel(self, count: int, lag: int) -> CleanAudio:
        size = count if self._canceller else count + PRIMING
        self._canceller = self._canceller or _new_canceller(self._power_gain)
        end = self._time - lag + HEADROOM
        both = np.stack([self._heard[-size:], self._playback.read(end - size, end)])
        return CleanAudio(*self._canceller.feed(both)[:, -count:])


def _new_canceller(power_gain: float) -> BlockStream:
    """From what is heard and its reference, to the fields of `CleanAudio`."""
    linear, aec3 = LinearEchoFilter(power_gain), EchoCanceller(SAMPLE_RATE)

    def cancel(both: Array) -> Array:
        heard, reference = both
        subtracted = linear.process(heard, reference)
        # Silero hears speech at any level, so lower the rest where the echo was all there was.
        before, after = (audio.reshape(-1, BLOCK).var(axis=1) for audio in (heard, subtracted))
        gains = np.where(after < before * ONLY_ECHO, np.float32(0.1), np.float32(1))
        return np.stack([subtracted, aec3.process(subtracted, reference) * gains.repeat(BLOCK)])

    return BlockStream(cancel, channels=2)
