"""Recordings that trip a transcriber up, spliced from clips whose words and languages are known."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from omni_ray.cli.bench.material import Clip
from omni_ray.cli.reference_models import ASR_RATE, speak
from omni_ray.media import vad
from omni_ray.media.resample import resampled
from omni_ray.payload import Array

OPENERS = ("Okay.", "So.", "Yes.", "Hello.", "Right.", "Thanks.")
SHORT_SENTENCES = ("Good morning.", "Thank you.", "Hello everyone.", "Let's get started.")
TERMS = ("Acme, Zorblat, Kubernetes", "Welcome to the weekly meeting with Dr. Okafor.")


@dataclass(frozen=True)
class Case:
    name: str
    audio: Array
    said: Sequence[Clip] = ()  # each must be in the transcript, with little else
    prompt: str = ""
    languages: frozenset[str] = frozenset()  # of its other speech, whose words are not checked


class Splicer:
    """Makes cases at random from speech clips, and from sounds that have no speech."""

    def __init__(self, clips: Sequence[Clip], sounds: Sequence[Array], seed: int) -> None:
        short = [_trimmed(clip) for clip in clips if clip.seconds < 13]
        self._english = [clip for clip in short if clip.language == "en"]
        self._foreign = [clip for clip in short if clip.language != "en"]
        self._sounds = sounds
        self._rng = np.random.default_rng(seed)

    def kinds(self) -> dict[str, Callable[[], Case]]:
        kinds = [self.opener, self.two_languages, self.there_and_back, self.one_language]
        kinds += [self.prompt_said, self.alternating, self.degraded]
        kinds += [self.no_speech, self.speech_among_sounds] if self._sounds else []
        return {kind.__name__.replace("_", " "): kind for kind in kinds}

    def opener(self) -> Case:
        word, clip = _spoken(str(self._rng.choice(OPENERS))), self._pick(self._foreign)[0]
        case = self._spliced([word, clip], 0.5, 6)
        return replace(case, said=[clip], languages=frozenset(["en"]))

    def two_languages(self) -> Case:
        first, second = self._pick(self._foreign, 2)
        clips = [first, self._pick(self._english)[0] if self._rng.random() < 0.6 else second]
        return self._spliced(self._pick(clips, 2), 0.5, 1)

    def there_and_back(self) -> Case:
        first, last = self._pick(self._english, 2)
        return self._spliced([first, *self._pick(self._foreign, 2), last], 0.5, 5)

    def one_language(self) -> Case:
        """Scraps of a second or so, each a window of its own, around a whole sentence."""
        (clip,) = self._pick(self._foreign if self._rng.random() < 0.6 else self._english)
        starts = self._rng.integers(len(clip.audio) - ASR_RATE // 2, size=4)
        scraps = [clip.audio[n : n + int(self._rng.uniform(0.4, 1.5) * ASR_RATE)] for n in starts]
        clips = [replace(clip, audio=scrap) for scrap in scraps]
        case = self._spliced(self._pick([clip, *clips], 5), 3.5, 4)
        return replace(case, name=clip.name, said=[clip], languages=frozenset([clip.language]))

    def prompt_said(self) -> Case:
        clips = self._pick(self._english, int(self._rng.integers(1, 4)))
        if self._rng.random() < 0.3:
            clips.insert(0, _spoken(str(self._rng.choice(SHORT_SENTENCES))))
        chosen = [clips[:1], clips[:1], clips[-1:], clips][self._rng.integers(4)]
        prompt = " ".join(f"{clip.text.capitalize().rstrip('.')}." for clip in chosen)
        return replace(self._spliced(clips, 0.2, 0.8), prompt=prompt)

    def alternating(self) -> Case:
        return self._spliced(self._pick(self._english, 8), 0.1, 0.8)

    def degraded(self) -> Case:
        """A quiet clip or a short answer, by telephone, in noise or over a sound."""
        word = _spoken(str(self._rng.choice([*OPENERS, *SHORT_SENTENCES])))
        (clip,) = self._pick(self._english) if self._rng.random() < 0.4 else [word]
        audio = np.pad(clip.audio, ASR_RATE)
        noise = self._rng.normal(size=len(audio)).astype(np.float32)
        if self._sounds and self._rng.random() < 0.5:
            noise = np.resize(self._sound(), len(audio))
        audio = (audio + noise * clip.audio.std() / noise.std() / 4) / 30
        audio = resampled(resampled(audio, ASR_RATE, 8000), 8000, ASR_RATE)
        return Case(clip.name, audio, [clip], self._terms())

    def no_speech(self) -> Case:
        return Case("a sound", self._sound(), prompt=self._terms())

    def speech_among_sounds(self) -> Case:
        first, second = said = self._pick(self._english, 2)
        before, between, after = (replace(first, audio=self._sound()) for _ in range(3))
        audio = self._spliced([before, first, between, second, after], 0.1, 1).audio
        return Case(f"{first.name} + {second.name}", audio, said, self._terms())

    def _pick(self, clips: Sequence[Clip], count: int = 1) -> list[Clip]:
        return [clips[n] for n in self._rng.permutation(len(clips))[:count]]

    def _sound(self) -> Array:
        """From 3 to 25 s of one, at a speed that makes it another animal or another band."""
        sound = self._sounds[int(self._rng.integers(len(self._sounds)))]
        size = int(self._rng.uniform(3, 25) * ASR_RATE)
        start = self._rng.integers(max(len(sound) - size, 1))
        rate = int(self._rng.choice([13_000, ASR_RATE, ASR_RATE, 20_000]))
        return vad.levelled(resampled(sound[start : start + size], rate, ASR_RATE))

    def _terms(self) -> str:
        return str(self._rng.choice(["", "", *TERMS]))

    def _spliced(self, clips: Sequence[Clip], least_pause: float, most_pause: float) -> Case:
        def pieces() -> Iterator[Array]:
            for clip in clips:
                pause = self._rng.uniform(least_pause, most_pause)
                yield np.pad(clip.audio, (0, int(pause * ASR_RATE)))

        return Case(" + ".join(clip.name for clip in clips), np.concatenate([*pieces()]), clips)


def _spoken(text: str) -> Clip:
    return Clip(text, b"", text, "en", vad.levelled(speak(text, ASR_RATE)))


def _trimmed(clip: Clip) -> Clip:
    """Without the silence at its ends, so that a splice has only the pause that it is given."""
    voiced = np.flatnonzero(vad.speech_probabilities(clip.audio) > 0.5)
    audio = clip.audio[max(voiced[0] - 2, 0) * vad.FRAME : (voiced[-1] + 2) * vad.FRAME]
    return replace(clip, audio=vad.levelled(audio))
