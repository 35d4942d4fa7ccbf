"""Voice activity detection (VAD) with Silero: the probability of speech in each 32 ms frame."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime as ort

from omni_ray.media.resample import Resampler
from omni_ray.payload import Array
from omni_ray.runtime.onnx_session import open_session

SAMPLE_RATE = 16_000
FRAME, CONTEXT = 512, 64
SPEECH_LEVEL = 0.15
SILENT_LEVEL = 1e-7
# Each stretch of this many frames has its own gain, up to a limit, so a far voice is found.
STRETCH, EXTRA_GAIN = 128, 20


def samples_in(frames: int, rate: int) -> int:
    return frames * FRAME * rate // SAMPLE_RATE


def level(audio: Array, rate: int = SAMPLE_RATE) -> float:
    """The RMS of the loudest fifth of a second, which a click does not move."""
    size = samples_in(1, rate)
    frames = audio[: len(audio) // size * size].reshape(-1, size)
    loudest = np.sort(frames.std(axis=1))[-6:]
    return float(loudest[0]) if len(loudest) else 0.0


def levelled(audio: Array, at_least: float = 0.0, rate: int = SAMPLE_RATE) -> Array:
    """The audio scaled to `SPEECH_LEVEL`, taking its own level to be `at_least` that much."""
    gain = SPEECH_LEVEL / max(level(audio, rate), at_least, SILENT_LEVEL)
    scaled: Array = ((audio - audio.mean()) * np.float32(gain)).clip(-1, 1)
    return scaled


def speech_probabilities(audio: Array, rate: int = SAMPLE_RATE) -> Array:
    """The probability of speech in each frame, whatever the audio's level and rate."""
    resampler = Resampler(SAMPLE_RATE)
    audio = np.concatenate([resampler.feed(audio, rate), resampler.flush()])
    if not len(audio):
        return audio
    floor, size = level(audio) / EXTRA_GAIN, STRETCH * FRAME
    stretches = np.array_split(audio, max(1, round(len(audio) / size)))
    even = np.concatenate([levelled(stretch, floor) for stretch in stretches])
    return StreamingVad().probabilities(np.pad(even, (0, -len(even) % FRAME)))


class StreamingVad:
    """Streaming VAD over 16 kHz audio. It does not normalise the level."""

    def __init__(self) -> None:
        self._context: Array = np.zeros(CONTEXT, np.float32)
        self._state = [np.zeros((1, 1, 128), np.float32)] * 2

    def probabilities(self, audio: Array) -> Array:
        """One for each frame. `audio` is whole frames, and continues the previous call's."""
        joined = np.concatenate([self._context, audio])
        frames = np.lib.stride_tricks.sliding_window_view(joined, CONTEXT + FRAME)[::FRAME]
        inputs = {"input": np.ascontiguousarray(frames), "h": self._state[0], "c": self._state[1]}
        found, *self._state = model().run(["speech_probs", "hn", "cn"], inputs)
        self._context = joined[-CONTEXT:]
        probabilities: Array = found.ravel()
        return probabilities


@cache
def model() -> ort.InferenceSession:
    # Importing the package would bring in torch; only its weights are needed.
    package = find_spec("silero_vad")
    assert package and package.origin
    path = Path(package.origin).with_name("data") / "silero_vad_16k_sequence.onnx"
    return open_session(str(path), threads=1)
