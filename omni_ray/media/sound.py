"""A track, or some of its channels, with its level and its speech in each VAD frame."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from omni_ray.media import vad
from omni_ray.media.recording import Recording
from omni_ray.payload import Array

SCAN_FRAMES = 8 * vad.STRETCH  # of the VAD, in one step
SURELY, CERTAINLY = 0.5, 0.97  # the VAD's probabilities
SHORTEST_SPEECH = 5  # frames
LEAST_SHARE = 0.3  # of a sound's energy, for speech that is not certain


@dataclass(frozen=True, eq=False)
class MonoSound:
    """Mono audio that may be one side of a call. The arrays have a value for each VAD frame."""

    recording: Recording
    track: Recording  # the mix of all its track's channels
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
    def speech_share(self) -> float:
        """Of its energy."""
        energy = self.levels.astype(np.float64) ** 2
        return float(energy[self.speech].sum() / energy.sum()) if energy.any() else 0.0

    @property
    def speaks(self) -> bool:
        """Music and barks have moments like speech, but doubtful ones, and little of the energy."""
        enough = bool(np.count_nonzero(self.speech) >= SHORTEST_SPEECH)
        return self.certainly_speaks or (enough and self.speech_share > LEAST_SHARE)


def scan(recording: Recording, track: Recording) -> Generator[None, None, MonoSound]:
    """Run the VAD over a recording. Yields between short steps."""
    rate, speech, levels = recording.sample_rate, [np.zeros(0, "f4")], [np.zeros(0, "f4")]
    size, frame = vad.samples_in(SCAN_FRAMES, rate), vad.samples_in(1, rate)
    for start in range(0, recording.samples, size):
        audio = recording.read(start, size)
        frames = len(audio) // frame
        levels.append(audio[: frames * frame].reshape(frames, frame).std(axis=1))
        found = vad.speech_probabilities(audio, rate) if levels[-1].any() else levels[-1]
        speech.append(sized(found, frames))
        yield
    return MonoSound(recording, track, np.concatenate(speech), np.concatenate(levels))


def sized(values: Array, frames: int) -> Array:
    """Cut, or padded with zeros, to so many frames."""
    return np.pad(values[:frames], (0, max(frames - len(values), 0)))
