"""The captions that a turn has sent, and where a later transcript of it goes on from them."""

from collections import deque
from collections.abc import Sequence

from omni_ray.messages import TranscriptChunk
from omni_ray.pipeline.timed_text import TimedUnit, timed_units
from omni_ray.text.overlap import covered

KEPT_SECONDS = 40  # more than any model's window
# How far apart two transcripts may put one word: by the model's word times, and by estimate.
TIMED_ERROR, ESTIMATED_ERROR = 0.5, 1.5


class CaptionLog:
    """Times are in seconds from the turn's start."""

    def __init__(self) -> None:
        self.until = 0.0  # the end of the last word
        self._units: deque[TimedUnit] = deque()

    def __bool__(self) -> bool:
        return bool(self._units)

    def add(self, units: Sequence[TimedUnit]) -> None:
        self._units += units
        self.until = max(self.until, units[-1].end)
        while len(self._units) > 1 and self._units[0].end < self.until - KEPT_SECONDS:
            self._units.popleft()

    def word_start_before(self, time: float) -> float:
        """The start of the last word that began by then."""
        return max((unit.start for unit in self._units if unit.start <= time), default=0.0)

    def ends_within(self, windows: Sequence[TranscriptChunk]) -> bool:
        """Whether these windows of the whole turn surely hold every word that was sent."""
        return bool(windows) and windows[-1].end > self.until + ESTIMATED_ERROR

    def unsent(self, windows: Sequence[TranscriptChunk], offset: float = 0) -> list[TimedUnit]:
        """What follows the captions in the transcript of a clip that began at `offset`."""
        earliest = self.until - ESTIMATED_ERROR - offset
        windows = [window for window in windows if window.text and window.end > earliest]
        heard = timed_units(windows, offset)
        if not (heard and self._units):
            return heard
        start, is_timed = offset + windows[0].start, bool(windows[0].words)
        error = TIMED_ERROR if is_timed else ESTIMATED_ERROR
        known = [unit for unit in self._units if unit.end > start - error]
        optional = sum(unit.start < start for unit in known)
        counts = None
        if is_timed:  # the text alone cannot place a word that is said over and over
            least = sum(unit.end < self.until - error for unit in heard)
            most = sum(unit.start < self.until + error for unit in heard)
            counts = range(min(least, most), most + 1)
        texts = [unit.text for unit in known], [unit.text for unit in heard]
        return heard[covered(*texts, optional, counts) :]
