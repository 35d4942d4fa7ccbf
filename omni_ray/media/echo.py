"""Acoustic echo cancellation with WebRTC's AEC3, engaged only while an echo is found."""

from collections import deque

import numpy as np
from pywebrtc_audio import EchoCanceller

from omni_ray.media.echo_search import MAX_LAG, WINDOW, EchoSearch, may_be_speech
from omni_ray.media.playback import PlaybackTimeline
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array

# Every length is in samples at 16 kHz.
MS = SAMPLE_RATE // 1000
BLOCK = 10 * MS  # WebRTC takes whole blocks
CANCELLER_DELAY = 128
DELAY = BLOCK + CANCELLER_DELAY
STEP = 128 * MS  # the most that is cancelled between two searches
# Searches are frequent while they fail, but not for ever: most calls have no echo.
OFTEN, SELDOM, QUICK_SEARCHES = 40 * MS, WINDOW, 40
LOST = 5000 * MS  # of playback with no echo, as when the caller puts on headphones
HEADROOM = 20 * MS  # the canceller needs the reference before its echo
REVERBERATION = 500 * MS
STOPPING = 100 * MS  # that a player may go on for, from its own buffer
PRIMING = 500 * MS  # of the past, from which a new canceller learns
CLOCK_MEMORY, CLOCK_TOLERANCE = 3000 * MS, 60 * MS
PLAYBACK_MEMORY = CLOCK_MEMORY + MAX_LAG + PRIMING + STEP  # enough for input that is that late


class StreamClock:
    """Finds when a stream's samples were recorded, from when they arrive, however late some are."""

    def __init__(self) -> None:
        self.offset = 0  # from a position in the stream to its time
        self._earliest: deque[tuple[int, int]] = deque(maxlen=1000)  # arrival time, and offset

    def update(self, position: int, now: int) -> bool:
        """The stream has reached `position`. Return whether `offset` has changed."""
        earliest, offset = self._earliest, now - position
        while earliest and earliest[-1][1] >= offset:
            earliest.pop()
        earliest.append((now, offset))
        while earliest[0][0] < now - CLOCK_MEMORY:
            earliest.popleft()
        if changed := abs(earliest[0][1] - self.offset) > CLOCK_TOLERANCE:
            self.offset = earliest[0][1]
        return changed


class EchoRemover:
    """Takes what a speaker plays out of a microphone's stream. Times are one clock's, in samples.

    The canceller colours speech and clips its onsets, so until an echo is `found` the stream passes
    untouched. From then on it is `DELAY` late, cancelled or not, so that switching drops nothing.
    """

    def __init__(self) -> None:
        self._playback = PlaybackTimeline()
        self.found = False
        self._clock = StreamClock()
        self._search = EchoSearch()
        self._position = 0  # in the microphone's stream
        self._heard: Array = np.zeros(PRIMING + STEP + DELAY, np.float32)  # up to `_position`
        self._searched_at = self._search_due = 0
        self._failed_searches = 0
        self._unmatched = 0  # playback since an echo was last found
        self._lag: int | None = None  # None while there is no echo to cancel
        self._canceller: EchoCanceller | None = None
        self._cancelled_to = 0
        self._cancelled: Array = np.zeros(0, np.float32)  # not yet returned

    def play(self, audio: Array, rate: int, start: int, now: int) -> None:
        """Take audio that the speaker plays from `start` on."""
        self._playback.drop_before(now - PLAYBACK_MEMORY)
        self._playback.add(audio, rate, start)

    def stop(self, now: int) -> None:
        """The speaker has been told to drop the rest."""
        self._playback.drop_after(now + STOPPING)

    def process(self, audio: Array, now: int) -> Array:
        """Take the microphone's next audio, which has arrived by `now`. Return as much."""
        offset = self._clock.offset
        if self._clock.update(self._position + len(audio), now):
            self._search = EchoSearch()
            self._follow_clock(self._clock.offset - offset)
        steps = [self._step(audio[start : start + STEP]) for start in range(0, len(audio), STEP)]
        self._playback.drop_before(now - PLAYBACK_MEMORY)
        return np.concatenate(steps) if steps else audio

    @property
    def _time(self) -> int:
        """Where lag 0 is on the timeline. It errs late, since a lag cannot be negative."""
        return self._position + self._clock.offset + CLOCK_TOLERANCE

    def _follow_clock(self, change: int) -> None:
        if self._canceller and self._lag is not None and 0 < self._lag + change <= MAX_LAG:
            self._lag += change  # only the estimate has moved, so the reference stays in step

    def _step(self, audio: Array) -> Array:
        self._position += len(audio)
        self._heard = np.concatenate([self._heard[len(audio) :], audio])
        if self._playback.plays(self._time - MAX_LAG, self._time):
            self._track_lag(len(audio))
        if not self.found:
            return audio
        if self._lag is not None and self._echo_is_due(self._lag):
            return self._cancel(len(audio), self._lag)
        self._canceller = None
        return self._heard[-len(audio) - DELAY : -DELAY]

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
        if lag is not None:
            self.found, self._unmatched = True, 0
            if lag != self._lag:
                self._lag, self._canceller = lag, None

    def _echo_is_due(self, lag: int) -> bool:
        return self._playback.plays(self._time - lag - REVERBERATION, self._time - lag + HEADROOM)

    def _cancel(self, count: int, lag: int) -> Array:
        if not self._canceller:
            self._canceller = EchoCanceller(SAMPLE_RATE)
            self._cancelled_to = self._position - count - PRIMING
            self._cancelled = np.zeros(0, np.float32)
        waiting = self._position - self._cancelled_to
        if size := waiting // BLOCK * BLOCK:
            start = self._time - lag + HEADROOM - waiting
            reference = self._playback.read(start, start + size)
            cancelled = self._canceller.process(self._heard[-waiting:][:size], reference)
            self._cancelled = np.concatenate([self._cancelled, cancelled])
            self._cancelled_to += size
        # The output is one block behind the input, so that a partial block can wait.
        end = len(self._cancelled) - BLOCK + waiting % BLOCK
        audio, self._cancelled = self._cancelled[end - count : end], self._cancelled[end:]
        return audio
