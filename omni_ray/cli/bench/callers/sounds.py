"""What the callers say: synthetic speech, the user's clips, and a dog."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import assert_never

import numpy as np

from omni_ray.cli.bench import material
from omni_ray.cli.bench.callers.trial import Behaviour
from omni_ray.cli.bench.material import Clip
from omni_ray.cli.reference_models import ASR_RATE, speak
from omni_ray.errors import OmniError
from omni_ray.media.raw import RATES
from omni_ray.media.resample import resampled
from omni_ray.media.samples import SILENT, decoded
from omni_ray.payload import Array

RATE = RATES["audio/pcm"]
BLOCK = RATE // 50
QUIET = 0.05  # of the loudest block; the clock goes by this, and not by any server's VAD
PAUSE_SECONDS, NOISE_SECONDS = 0.9, 5
LONG_SECONDS = 8, 14

PAUSE = " ... "
HESITATIONS = (
    "My number is ... five five five, one two one two.",
    "I would like to book a table for ... four people on Friday.",
    "Can you tell me how to get to ... the railway station?",
    "The parcel was meant to arrive ... last Tuesday morning.",
    "I am calling because ... my card has stopped working.",
    "Could you please send it to my ... office in the city?",
    "I think the best day would be ... Thursday next week.",
    "We need two tickets and ... a room for the night.",
)
BACKCHANNELS = ("Uh-huh.", "Yeah.", "Okay.", "Right.", "I see.", "Sure.")
INTERRUPTIONS = ("Stop.", "Wait, no.", "How much does that cost?", "Hold on a moment.")
AGREEMENTS = ("Yes.", "Yeah.", "Okay.")
GOODBYES = ("Bye.", "Okay.", "Thanks.", "No.")


@dataclass(frozen=True)
class Sound:
    """Audio at `RATE`, with no silence at either end."""

    text: str
    audio: Array


class Sounds:
    """Each trial's sound. Sentences come from the user's clips, if there are any."""

    def __init__(self, clips: list[Clip] | None, noise: Sound | None) -> None:
        self._clips, self._noise = clips, noise

    def opening(self) -> Sound:
        """An English turn, to set the call's language."""
        return _spoken(material.QUESTIONS[1])

    def of(self, behaviour: Behaviour, trials: int) -> list[Sound]:
        distinct = self._distinct(behaviour, trials)
        return [distinct[number % len(distinct)] for number in range(trials)]

    def _distinct(self, behaviour: Behaviour, most: int) -> list[Sound]:
        def spoken(texts: tuple[str, ...]) -> list[Sound]:
            return [_spoken(text) for text in texts[:most]]

        def recorded(clips: list[Clip]) -> list[Sound]:
            return [from_clip(clip) for clip in material.spread(clips, most)]

        clips = self._clips
        match behaviour:
            case Behaviour.FINISHED:
                return recorded(_sentences(clips)) if clips else spoken(material.QUESTIONS)
            case Behaviour.PAUSE if clips:
                return [with_pause(sound) for sound in recorded(_sentences(clips))]
            case Behaviour.PAUSE:
                return [_hesitation(text) for text in HESITATIONS[:most]]
            case Behaviour.CAPTIONS if clips:
                same = [clip for clip in clips if clip.language == clips[0].language]
                return recorded(material.lasting(same, LONG_SECONDS))
            case Behaviour.CAPTIONS:
                pairs = zip(material.SENTENCES[::2], material.SENTENCES[1::2], strict=True)
                return spoken(tuple(f"{first} {_start_of(second)}" for first, second in pairs))
            case Behaviour.BACKCHANNEL:
                return spoken(BACKCHANNELS)
            case Behaviour.INTERRUPTION:
                return spoken(INTERRUPTIONS)
            case Behaviour.YES:
                return spoken(AGREEMENTS)
            case Behaviour.GOODBYE:
                return spoken(GOODBYES)
            case Behaviour.NOISE:
                return [self._noise] if self._noise else [barking(seed) for seed in range(most)]
            case Behaviour.ECHO | Behaviour.SILENCE:
                return [Sound("", np.zeros(0, np.float32))]
        assert_never(behaviour)


def from_clip(clip: Clip) -> Sound:
    return Sound(clip.text, trimmed(resampled(clip.audio, ASR_RATE, RATE)))


def read_noise(path: Path) -> Sound:
    try:
        audio = decoded(path.read_bytes(), RATE, 3600)
    except OmniError as error:
        raise OmniError(f"{path}: {error}") from None
    if len(audio) < BLOCK or levels(audio).max() < SILENT:
        raise OmniError(f"{path} is silent")
    return Sound(f"({path.name})", trimmed(trimmed(audio)[: NOISE_SECONDS * RATE]))


def barking(seed: int) -> Sound:
    """Four barks in 1.4 s: harmonics under three formants, which a VAD takes for speech."""
    random, barks = np.random.default_rng(seed), []
    mouth = np.sin(np.pi * np.linspace(0, 1, RATE // 4, endpoint=False) ** 0.6)  # opens fast
    harmonics = np.arange(1, 21)[:, None]
    for _ in range(4):
        pitch = random.uniform(160, 195) * (0.7 + 0.5 * mouth)
        gains = sum(
            gain / (1 + ((harmonics * pitch - hertz * (0.6 + 0.4 * mouth)) / 150) ** 2)
            for hertz, gain in ((700, 1.0), (1300, 0.6), (2600, 0.2))
        )
        voice = (gains * np.sin(harmonics * 2 * np.pi * np.cumsum(pitch) / RATE)).sum(axis=0)
        roughness = 1 + 0.05 * random.standard_normal(len(mouth))
        barks += [voice * roughness * mouth, _silence(0.12)]
    audio = np.concatenate(barks[:-1])
    return Sound("(barking)", (0.6 * audio / np.abs(audio).max()).astype(np.float32))


def with_pause(sound: Sound) -> Sound:
    """Pause at the quietest 0.1 s of the middle third, which is most often between two words."""
    smoothed = np.convolve(levels(sound.audio), np.ones(5), "same")
    third = len(smoothed) // 3
    cut = (third + int(smoothed[third : 2 * third + 1].argmin())) * BLOCK
    return _joined(sound.text, trimmed(sound.audio[:cut]), trimmed(sound.audio[cut:]))


def levels(audio: Array) -> Array:
    blocks: Array = audio[: len(audio) // BLOCK * BLOCK].reshape(-1, BLOCK).std(axis=1)
    return blocks


def loud_blocks(audio: Array) -> Array:
    found = levels(audio)
    return np.flatnonzero(found >= QUIET * found.max())


def trimmed(audio: Array) -> Array:
    loud = loud_blocks(audio)
    return audio[loud[0] * BLOCK : (loud[-1] + 1) * BLOCK]


def _sentences(clips: list[Clip]) -> list[Clip]:
    """The short clips in which no sentence ends early, where a turn could rightly end too."""
    questions = material.questions(clips)
    if single := [clip for clip in questions if not re.search(r"[.?!。？！]\s*\w", clip.text)]:
        return single
    raise OmniError("the folder has no short clip of one sentence")


def _spoken(text: str) -> Sound:
    return Sound(text, trimmed(speak(text, RATE)))


def _hesitation(text: str) -> Sound:
    before, after = text.split(PAUSE)
    # The comma keeps the voice from falling, as it does at a sentence's end.
    return _joined(text, _spoken(f"{before},").audio, _spoken(after).audio)


def _start_of(sentence: str) -> str:
    return " ".join(sentence.split()[:10]) + "."


def _joined(text: str, before: Array, after: Array) -> Sound:
    return Sound(text, np.concatenate([before, _silence(PAUSE_SECONDS), after]))


def _silence(seconds: float) -> Array:
    return np.zeros(round(seconds * RATE), np.float32)
