"""The output audio buffer, for a transport on which the server paces playback."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from omni_ray.api.realtime.conversation.items import OutputAudioPart
from omni_ray.api.realtime.output.playhead import Playhead
from omni_ray.api.realtime.wire import Outbox
from omni_ray.payload import Array

AHEAD_SECONDS = 30  # with so much unplayed, the models wait


@dataclass(eq=False)
class Playback:
    """One response's audio."""

    part: OutputAudioPart
    response_id: str
    item_id: str
    rate: int
    is_whole: bool = False  # its response has ended
    played: int = 0  # samples
    unplayed: int = 0
    _pieces: deque[Array] = field(default_factory=deque)

    @property
    def heard(self) -> str:
        """The words that have played."""
        return self.part.text_at(self.played / self.rate)

    def put(self, audio: Array) -> None:
        self._pieces.append(audio)
        self.unplayed += len(audio)

    def take(self, most: int) -> Array:
        """Some of its next samples. There must be one."""
        taken, rest = np.split(self._pieces.popleft(), [most])
        if len(rest):
            self._pieces.appendleft(rest)
        self.played += len(taken)
        self.unplayed -= len(taken)
        return taken


@dataclass(frozen=True)
class PlayedFrame:
    audio: Array
    playbacks: list[Playback]  # that sound or end in it


class OutputAudioBuffer(Playhead):
    """Holds audio until it is read, so it knows what was heard where a `Playhead` estimates it."""

    def __init__(
        self, rate: int, outbox: Outbox, clock: Callable[[], float], on_stopped: Callable[[], None]
    ) -> None:
        super().__init__(clock, on_stopped)
        self.rate = rate
        self._outbox = outbox
        self._queue: deque[Playback] = deque()
        self._last_played_at = 0.0
        self._last_response_id = ""

    @property
    def is_playing(self) -> bool:
        return bool(self._queue)

    @property
    def is_full(self) -> bool:
        return self._seconds_through(None) >= AHEAD_SECONDS

    @property
    def ends_at(self) -> float:
        left = self._seconds_through(None)
        return self._clock() + left if left else self._last_played_at

    def unplayed(self, part: OutputAudioPart) -> float:
        return self._seconds_through(part) if self._find(part) else 0

    def put(self, part: OutputAudioPart, audio: Array, response_id: str, item_id: str) -> float:
        """Queue more of a response's audio, and return when that begins to play."""
        starts_at = max(self.ends_at, self._clock())
        if not (playback := self._find(part)):
            playback = Playback(part, response_id, item_id, self.rate)
            self._queue.append(playback)
            self._last_response_id = response_id
        playback.put(audio)
        part.seconds += len(audio) / self.rate
        return starts_at

    def finish(self, part: OutputAudioPart) -> None:
        """No more of this part will come."""
        if playback := self._find(part):
            playback.is_whole = True

    def read(self, seconds: float) -> PlayedFrame:
        """Play the next frame. It is silent wherever there is nothing to play."""
        audio, filled = np.zeros(round(seconds * self.rate), np.float32), 0
        playbacks = []
        while self._queue and filled < len(audio):
            playback = self._queue[0]
            playbacks.append(playback)
            if not playback.played:
                self._outbox.send("output_audio_buffer.started", response_id=playback.response_id)
            while playback.unplayed and filled < len(audio):
                piece = playback.take(len(audio) - filled)
                audio[filled : filled + len(piece)] = piece
                filled += len(piece)
                self._last_played_at = self._clock()
            if playback.unplayed or not playback.is_whole:
                break
            self._queue.popleft()
            self._outbox.send("output_audio_buffer.stopped", response_id=playback.response_id)
        return PlayedFrame(audio, playbacks)

    def stop(self, part: OutputAudioPart | None = None) -> None:
        dropped = [playback for playback in self._queue if part in (None, playback.part)]
        for playback in dropped:
            self._queue.remove(playback)
            playback.part.cut(playback.played / self.rate)
            self._outbox.send("output_audio_buffer.cleared", response_id=playback.response_id)
            end = {"content_index": 0, "audio_end_ms": playback.played * 1000 // self.rate}
            self._outbox.send("conversation.item.truncated", item_id=playback.item_id, **end)
        if dropped and not self._queue:
            self._on_stopped()

    def acknowledge_clear(self) -> None:
        """Answer a client that cleared the buffer when it was empty already."""
        self._outbox.send("output_audio_buffer.cleared", response_id=self._last_response_id)

    def _find(self, part: OutputAudioPart) -> Playback | None:
        return next((playback for playback in self._queue if playback.part is part), None)

    def _seconds_through(self, last: OutputAudioPart | None) -> float:
        """The unplayed audio up to the end of that part, or all of it."""
        samples = 0
        for playback in self._queue:
            samples += playback.unplayed
            if playback.part is last:
                break
        return samples / self.rate
