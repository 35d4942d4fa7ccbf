"""A model of a Realtime client's audio player."""

from dataclasses import dataclass

import numpy as np

from omni_ray.payload import Array


@dataclass(frozen=True)
class PlayedAudio:
    item_id: str
    start: float
    end: float
    audio: Array


@dataclass(frozen=True)
class Cut:
    """Audio that was dropped before it had played."""

    at: float
    item_id: str
    played: float  # seconds of that item


class Player:
    """Plays audio as it arrives, with no jitter buffer. It remembers when each sample played."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._chunks: list[PlayedAudio] = []

    @property
    def busy_until(self) -> float:
        return self._chunks[-1].end if self._chunks else 0.0

    def add(self, item_id: str, audio: Array, now: float) -> None:
        start = max(now, self.busy_until)
        self._chunks.append(PlayedAudio(item_id, start, start + len(audio) / self._rate, audio))

    def drop(self, now: float) -> Cut | None:
        """Discard what has not played. None if nothing was playing."""
        if not (playing := self._chunk_at(now)):
            return None
        played = playing.audio[: int((now - playing.start) * self._rate)]
        self._chunks = [chunk for chunk in self._chunks if chunk.end <= now]
        self._chunks.append(PlayedAudio(playing.item_id, playing.start, now, played))
        samples = sum(len(c.audio) for c in self._chunks if c.item_id == playing.item_id)
        return Cut(now, playing.item_id, samples / self._rate)

    def playing_at(self, time: float) -> bool:
        return self._chunk_at(time) is not None

    def end_of(self, item_ids: set[str]) -> float:
        """When the last audio of these items stops."""
        return max(chunk.end for chunk in self._chunks if chunk.item_id in item_ids)

    def output(self, start: float, samples: int) -> Array:
        """What the loudspeaker gives out from `start` on."""
        output = np.zeros(samples, np.float32)
        for chunk in self._chunks:
            mix_into(output, chunk.audio, round((chunk.start - start) * self._rate))
        return output

    def _chunk_at(self, time: float) -> PlayedAudio | None:
        return next((chunk for chunk in self._chunks if chunk.start <= time < chunk.end), None)


def mix_into(block: Array, audio: Array, offset: int) -> None:
    """Add the part of `audio` that falls in `block`, where it starts at sample `offset`."""
    first, last = max(offset, 0), min(offset + len(audio), len(block))
    if first < last:
        block[first:last] += audio[first - offset : last - offset]
