"""Who decides that the user's turn begins and ends."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from omni_ray.api.schemas.session import Detection
from omni_ray.media.vad import FRAME, SAMPLE_RATE
from omni_ray.payload import Array

# In frames of 32 ms. A click is shorter than the first, and a gap within a word than the second.
ONSET, PAUSE = 2, 3
HYSTERESIS = 0.15
Detector = Callable[[Array], Array]  # whole frames, to the chance that each is speech


@dataclass(frozen=True)
class Cue:
    """`paused` says that the turn may be about to end, and `resumed` that it is not."""

    kind: Literal["began", "paused", "resumed", "ended"]
    at: int  # in samples of the session's audio


class TurnTaking(Protocol):
    """One is made for each stretch of audio: after a manual commit or clear, it starts afresh."""

    def hear(self, audio: Array, position: int, rules: Detection | None) -> Iterator[Cue]:
        """`audio` starts at `position`, and follows what it heard last."""


class VoiceActivity:
    """Speech begins a turn and silence ends it. Without rules, the client does both."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._rest: Array = np.zeros(0, np.float32)
        self._speaking = False
        self._frames = 0  # in a row, that disagree with `_speaking`

    def hear(self, audio: Array, position: int, rules: Detection | None) -> Iterator[Cue]:
        if not rules:
            return
        position -= len(self._rest)
        audio = np.concatenate([self._rest, audio])
        whole = len(audio) - len(audio) % FRAME
        self._rest = audio[whole:]
        for chance in self._detector(audio[:whole]) if whole else ():
            position += FRAME
            yield from (self._in_turn if self._speaking else self._idle)(chance, position, rules)

    def _idle(self, chance: float, end: int, rules: Detection) -> Iterator[Cue]:
        self._frames = self._frames + 1 if chance >= rules.threshold else 0
        if self._frames == ONSET:
            self._speaking, self._frames = True, 0
            yield Cue("began", end - ONSET * FRAME - samples(rules.prefix_padding_ms))

    def _in_turn(self, chance: float, end: int, rules: Detection) -> Iterator[Cue]:
        if chance >= rules.threshold:
            if self._frames >= PAUSE:
                yield Cue("resumed", end)
            self._frames = 0
        elif self._frames or chance < max(rules.threshold - HYSTERESIS, rules.threshold / 2):
            self._frames += 1
            if self._frames * FRAME >= samples(rules.silence_duration_ms):
                self._speaking, self._frames = False, 0
                yield Cue("ended", end)
            elif self._frames == PAUSE:
                yield Cue("paused", end)


def samples(milliseconds: int) -> int:
    return milliseconds * SAMPLE_RATE // 1000


def milliseconds(samples: int) -> int:
    return samples * 1000 // SAMPLE_RATE
