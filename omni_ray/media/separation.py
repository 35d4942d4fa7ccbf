"""Decides which of a file's channels and tracks carry speech that no other one has."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

import numpy as np

from omni_ray.media import vad
from omni_ray.media.crosstalk import remove_crosstalk
from omni_ray.media.recording import Recording
from omni_ray.payload import Array

SCAN_FRAMES = 8 * vad.STRETCH  # of the VAD, in one step
SURELY, CERTAINLY = 0.5, 0.97  # the VAD's probabilities
SHORTEST_SPEECH = 5  # frames
MOSTLY_SPEECH = 0.3  # of a sound's energy
MOMENT, IN_STEP = 15, 3  # frames: what is compared, and how far apart a mix and its part may be
AS_LOUD = 0.45  # a part's gain in a mix; less is crosstalk
SAME_SOUND = 0.7  # a correlation
TOGETHER = 0.6  # the share of their speech at which two tracks are versions of one another


@dataclass(frozen=True, eq=False)
class Sound:
    """A track, or a group of its channels, in mono. The arrays have a value for each VAD frame."""

    track: int
    recording: Recording
    probabilities: Array  # of speech
    levels: Array  # RMS

    @property
    def speech(self) -> Array:
        return self.probabilities > SURELY

    @property
    def speech_level(self) -> float:
        return float(np.percentile(self.levels[self.speech], 90))

    @property
    def certainly_speaks(self) -> bool:
        return bool(np.count_nonzero(self.probabilities > CERTAINLY) >= SHORTEST_SPEECH)

    @property
    def speaks(self) -> bool:
        """Music and barks have moments like speech, but doubtful ones, and little of the energy."""
        energy = self.levels.astype(np.float64) ** 2
        return self.certainly_speaks or bool(
            np.count_nonzero(self.speech) >= SHORTEST_SPEECH
            and energy[self.speech].sum() > MOSTLY_SPEECH * energy.sum()
        )


def scan(track: int, recording: Recording) -> Generator[None, None, Sound]:
    """Run the VAD over a recording. Yields between short steps."""
    rate, speech, levels = recording.sample_rate, [np.zeros(0, "f4")], [np.zeros(0, "f4")]
    size, frame = vad.samples_in(SCAN_FRAMES, rate), vad.samples_in(1, rate)
    for start in range(0, recording.samples, size):
        audio = recording.read(start, size)
        frames = len(audio) // frame
        levels.append(audio[: frames * frame].reshape(frames, frame).std(axis=1))
        found = vad.speech_probabilities(audio, rate) if levels[-1].any() else levels[-1]
        speech.append(_sized(found, frames))
        yield
    return Sound(track, recording, np.concatenate(speech), np.concatenate(levels))


def distinct(
    sounds: Sequence[Sound], new_recording: Callable[[], Recording]
) -> Generator[None, None, list[Sound]]:
    """Of sounds with speech, those that have their own. If several do, they lose their crosstalk.

    Of two with the same speech, the earlier is kept.
    """
    whole = list(sounds)
    for part in reversed(sounds):
        others = [sound for sound in whole if sound is not part]
        for other in others:
            if _contains(other, part):
                whole = others
                break
            yield
    if len(whole) < 2:
        return whole
    recordings, levels = [new_recording() for _ in whole], [s.speech_level for s in whole]
    yield from remove_crosstalk([sound.recording for sound in whole], levels, recordings)
    cleaned: dict[Sound, Sound] = {}
    for sound, recording in zip(whole, recordings, strict=True):
        cleaned[sound] = yield from scan(sound.track, recording)
    kept: dict[Sound, Sound] = {}
    for sound, own in cleaned.items():
        others = [other for other in cleaned.values() if other is not own]
        earlier_tracks = [other for other in kept.values() if other.track != own.track]
        if own.speaks and not _is_trace(own, others) and not _is_dub(own, earlier_tracks):
            kept[sound] = own
    return list(kept.values() if len(kept) > 1 else kept)


def _contains(mix: Sound, part: Sound) -> bool:
    """Whether `part` is in `mix`, in step and about as loud, even where it stands out the most."""
    own, mixed = (_summed(_sized(sound.levels, len(part.levels)) ** 2) for sound in (part, mix))
    prominence = part.speech * own / (mixed + 1e-4 * own.max())
    rate = part.recording.sample_rate
    start = vad.samples_in(max(int(prominence.argmax()) - MOMENT // 2, 0), rate)
    size, slack = vad.samples_in(MOMENT, rate), vad.samples_in(IN_STEP, rate)
    moment = part.recording.excerpt(start, size).astype(np.float64)
    around = mix.recording.excerpt(start - slack, size + 2 * slack).astype(np.float64)
    moment -= moment.mean()
    products = abs(np.correlate(around, moment))
    shared, match = products.max(), around[products.argmax() :][:size]
    power = moment @ moment
    return bool(shared > max(AS_LOUD * power, SAME_SOUND * np.sqrt(power * size * match.var())))


def _is_trace(sound: Sound, others: Sequence[Sound]) -> bool:
    """Whether its speech is doubtful and never alone, as the others' is when left under music."""
    alone = sound.speech & (_summed(_speech_of(others, len(sound.speech))) == 0)
    return not sound.certainly_speaks and bool(np.count_nonzero(alone) < SHORTEST_SPEECH)


def _is_dub(sound: Sound, others: Sequence[Sound]) -> bool:
    """Whether a track speaks just when the others do. People in a call take turns."""
    own, theirs = sound.speech, _speech_of(others, len(sound.speech))
    return bool(np.count_nonzero(own & theirs) > TOGETHER * np.count_nonzero(own | theirs))


def _speech_of(sounds: Sequence[Sound], frames: int) -> Array:
    speech: Array = np.any([_sized(sound.speech, frames) for sound in sounds], axis=0)
    return speech


def _summed(values: Array) -> Array:
    """The sum over the moment around each frame."""
    return np.convolve(values, np.ones(MOMENT))[MOMENT // 2 :][: len(values)]


def _sized(values: Array, length: int) -> Array:
    return np.pad(values[:length], (0, max(length - len(values), 0)))
