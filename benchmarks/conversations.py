"""Splices conversations from clips of known speakers, cut between their words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from omni_ray.cli.reference_models import ASR_RATE
from omni_ray.media.raw import pack, unpack
from omni_ray.media.resample import resampled
from omni_ray.messages import WordTime
from omni_ray.payload import Array

MOST_TURNS = 6  # of one speaker
Seconds = tuple[float, float]  # the least and the most


@dataclass(frozen=True)
class Utterance:
    speaker: str
    audio: Array  # at `ASR_RATE`
    words: Sequence[WordTime]

    def cut(self, seconds: Seconds, random: np.random.Generator) -> list["Utterance"]:
        """Turns of about this length. Each ends at the quietest moment near a word's end."""
        turns, first, start = [], 0, max(int((self.words[0].start - 0.1) * ASR_RATE), 0)
        length = random.uniform(*seconds)
        for last, word in enumerate(self.words, 1):
            is_long = word.end - start / ASR_RATE >= length and self.words[-1].end - word.end >= 1
            if is_long or last == len(self.words):
                end = self._quietest(word.end) if is_long else len(self.audio)
                turns.append(Utterance(self.speaker, self.audio[start:end], self.words[first:last]))
                first, start, length = last, end, random.uniform(*seconds)
        return turns

    def _quietest(self, seconds: float) -> int:
        step = ASR_RATE // 100
        first = int(seconds * ASR_RATE) - 2 * step  # Whisper's times run early
        levels = self.audio[first : first + 20 * step].reshape(-1, step).std(axis=1)
        return first + int(levels.argmin()) * step


@dataclass(frozen=True)
class Style:
    turn: Seconds = (1, 8)
    gap: Seconds = (0, 1)
    phone: bool = False  # 8 kHz µ-law


def splice(
    clips: Mapping[str, Sequence[Utterance]], style: Style, random: np.random.Generator
) -> tuple[Array, list[Utterance]]:
    """A conversation of all these speakers, and its turns. Nobody follows themselves."""
    unsaid = {
        speaker: [
            turn
            for number in random.permutation(len(own))
            for turn in own[number].cut(style.turn, random)
        ][: random.integers(2, MOST_TURNS + 1)]
        for speaker, own in clips.items()
    }
    turns, parts, latest = [], [], None
    while able := [speaker for speaker, own in unsaid.items() if own and speaker != latest]:
        latest = random.choice(able)
        turns.append(unsaid[latest].pop(0))
        parts += [turns[-1].audio, np.zeros(int(random.uniform(*style.gap) * ASR_RATE), np.float32)]
    audio = np.concatenate(parts)
    return (by_phone(audio) if style.phone else audio), turns


def by_phone(audio: Array) -> Array:
    sent = pack(resampled(audio, ASR_RATE, 8000), "audio/pcmu")
    return resampled(unpack(sent, "audio/pcmu"), 8000, ASR_RATE)
