"""Turn detection: when the user starts and stops speaking."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from omni_ray.api.schemas.session import TurnDetection
from omni_ray.media.vad import FRAME, SAMPLE_RATE
from omni_ray.payload import Array

# In frames of 32 ms. A click is shorter than the first, and a gap within a word than the second.
ONSET, PAUSE = 2, 3
HYSTERESIS = 0.15
VadModel = Callable[[Array], Array]  # whole frames, to the probability that each is speech


@dataclass(frozen=True)
class TurnEvent:
    """A change in the user's turn. `paused`: it may be about to end. `resumed`: it is not."""

    kind: Literal["started", "paused", "resumed", "stopped"]
    position: int  # in samples of the session's audio


class TurnDetector(Protocol):
    """Finds the turns in a stream of audio. A manual commit or clear makes a new one."""

    def detect(self, audio: Array, start: int, config: TurnDetection | None) -> Iterator[TurnEvent]:
        """Take the next audio, which begins at sample number `start`."""


class VadTurnDetector:
    """Server VAD: speech starts a turn and silence ends it. With no config, the client does."""

    def __init__(self, model: VadModel) -> None:
        self._model = model
        self._partial_frame: Array = np.zeros(0, np.float32)
        self._speaking = False
        self._streak = 0  # frames in a row that disagree with `_speaking`

    def detect(self, audio: Array, start: int, config: TurnDetection | None) -> Iterator[TurnEvent]:
        if not config:
            return
        position = start - len(self._partial_frame)
        audio = np.concatenate([self._partial_frame, audio])
        frames, self._partial_frame = np.split(audio, [len(audio) - len(audio) % FRAME])
        for score in self._model(frames) if len(frames) else ():
            position += FRAME
            yield from (self._in_turn if self._speaking else self._idle)(score, position, config)

    def _idle(self, score: float, end: int, config: TurnDetection) -> Iterator[TurnEvent]:
        self._streak = self._streak + 1 if score >= config.threshold else 0
        if self._streak == ONSET:
            self._speaking, self._streak = True, 0
            yield TurnEvent("started", end - ONSET * FRAME - samples(config.prefix_padding_ms))

    def _in_turn(self, score: float, end: int, config: TurnDetection) -> Iterator[TurnEvent]:
        if score >= config.threshold:
            if self._streak >= PAUSE:
                yield TurnEvent("resumed", end)
            self._streak = 0
        elif self._streak or score < max(config.threshold - HYSTERESIS, config.threshold / 2):
            self._streak += 1
            if self._streak * FRAME >= samples(config.silence_duration_ms):
                self._speaking, self._streak = False, 0
                yield TurnEvent("stopped", end)
            elif self._streak == PAUSE:
                yield TurnEvent("paused", end)


def samples(milliseconds: int) -> int:
    return milliseconds * SAMPLE_RATE // 1000


def milliseconds(samples: int) -> int:
    return samples * 1000 // SAMPLE_RATE
