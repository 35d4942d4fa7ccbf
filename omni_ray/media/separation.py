"""Decides which of a file's channels and tracks carry speech that no other one has."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

import numpy as np

from omni_ray.media import crosstalk, vad
from omni_ray.media.recording import Recording
from omni_ray.payload import Array

SCAN_FRAMES = 8 * vad.STRETCH  # of the VAD, in one step
SURELY, SHORTEST_SPEECH = 0.5, 6  # a probability, and frames
AS_LOUD = 0.63  # a part's level in a mix, over its level alone: -4 dB
TOGETHER = 0.6  # the share of their speech at which two tracks are versions of one another


@dataclass(frozen=True)
class Sound:
    """A track, or a group of its channels, in mono. The arrays have a value for each VAD frame."""

    track: int
    recording: Recording
    speech: Array
    levels: Array

    @property
    def speaks(self) -> bool:
        return np.count_nonzero(self.speech) >= SHORTEST_SPEECH


def scan(track: int, recording: Recording) -> Generator[None, None, Sound]:
    """Run the VAD over a recording. Yields between short steps."""
    rate, speech, levels = recording.sample_rate, [np.zeros(0, bool)], [np.zeros(0, np.float32)]
    size, frame = vad.samples_in(SCAN_FRAMES, rate), vad.samples_in(1, rate)
    for start in range(0, recording.samples, size):
        audio = recording.read(start, size)
        frames = len(audio) // frame
        levels.append(audio[: frames * frame].reshape(frames, frame).std(axis=1))
        found = vad.speech_probabilities(audio, rate) if levels[-1].any() else levels[-1]
        speech.append(_sized(found > SURELY, frames))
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
    cleaned = [new_recording() for _ in whole]
    yield from crosstalk.remove_crosstalk([sound.recording for sound in whole], cleaned)
    kept: list[tuple[Sound, Sound]] = []
    for sound, recording in zip(whole, cleaned, strict=True):
        own = yield from scan(sound.track, recording)
        if own.speaks and not _is_dub(own, [earlier for _, earlier in kept]):
            kept.append((sound, own))
    return [own if len(kept) > 1 else sound for sound, own in kept]


def _contains(mix: Sound, part: Sound) -> bool:
    """Whether all the speech of `part` is in `mix` too, and about as loud."""
    speaking = np.flatnonzero(part.speech)
    # Five frames at a time, since the two may be a little out of step.
    own, mixed = (
        np.convolve(_sized(sound.levels, len(part.levels)) ** 2, np.ones(5), "same")[speaking]
        for sound in (part, mix)
    )
    loud = own >= np.median(own)
    if np.mean(mixed[loud] < AS_LOUD**2 * own[loud]) > 0.02:
        return False
    # Loud noise would pass that test, so the sound must be the same as well.
    start = max(vad.samples_in(int(speaking[own.argmax()]) - 64, part.recording.sample_rate), 0)
    excerpts = (crosstalk.excerpt(s.recording, start, 128 * crosstalk.HOP) for s in (mix, part))
    return bool(crosstalk.shared_lags(*excerpts))


def _is_dub(sound: Sound, earlier: Sequence[Sound]) -> bool:
    """Whether a track speaks just when the earlier ones do. People in a call take turns."""
    others = [other.speech for other in earlier if other.track != sound.track]
    if not others:
        return False
    frames = max(map(len, [sound.speech, *others]))
    own, theirs = _sized(sound.speech, frames), np.any([_sized(s, frames) for s in others], axis=0)
    return np.count_nonzero(own & theirs) > TOGETHER * np.count_nonzero(own | theirs)


def _sized(values: Array, length: int) -> Array:
    return np.pad(values[:length], (0, max(length - len(values), 0)))
