"""A voice's clip as speech tokens, a speaker vector and a mel prompt."""

from collections.abc import Callable, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from omni_ray.engines.onnx.session import open_session
from omni_ray.engines.recent import Recent
from omni_ray.media import mel, samples
from omni_ray.models.common.speech.shapes import MEL_BINS, MEL_HOP, SAMPLE_RATE
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.stages import Call, Chunks, Runtime

FFT = 1920
TOKENIZER_BINS = 128
KEPT_BYTES = 2**28
LONGEST_FILE = 600  # seconds; a checkpoint's own clip has not been through the gateway's check
Parts = Sequence[Payload]


class Features:
    def __init__(self, tokenizer: Path, speaker: Path, highest: float | None, threads: int) -> None:
        """The mel prompt's bands reach up to `highest` Hz."""
        self._tokenizer = open_session(str(tokenizer), threads)
        self._speaker = open_session(str(speaker), threads)
        self._highest = highest or SAMPLE_RATE / 2

    def of(self, clip: bytes) -> tuple[Array, Array, Array]:
        narrow, wide = (sample_audio(clip, rate) for rate in (mel.SAMPLE_RATE, SAMPLE_RATE))
        spectrum = mel.log_mel(narrow, TOKENIZER_BINS, len(narrow))[None]
        names = [given.name for given in self._tokenizer.get_inputs()]
        values = spectrum, np.array([spectrum.shape[2]], np.int32)
        tokens = self._tokenizer.run(None, dict(zip(names, values, strict=True)))[0]
        bank = kaldi_bank(narrow)
        centred = {self._speaker.get_inputs()[0].name: (bank - bank.mean(axis=0))[None]}
        speaker = self._speaker.run(None, centred)[0]
        return tokens.ravel().astype(np.int64), speaker.ravel(), flow_mel(wide, self._highest)


class VoiceEncoder:
    """The encoder's part in speech. Each clip is worked on once, while it stays in use."""

    def __init__(self, prepare: Callable[[bytes], Parts], runtime: Runtime) -> None:
        self._prepare = prepare
        self._known = Recent[bytes, Parts](KEPT_BYTES, lambda parts: sum(map(_bytes, parts)))
        # One thread looks and fills, so requests that come together share the work.
        self._worker = Batcher[bytes, Parts](lambda clips: [*map(self._parts, clips)], runtime)
        self._worker.warm_up(samples.silence())

    async def run(self, call: Call) -> Chunks:
        async for given in call.inputs:
            for number, part in enumerate(await self._worker.submit(given.need("clip", bytes))):
                yield Payload(part, offset=number)

    def check_health(self) -> None:
        self._worker.check_health()

    def _parts(self, clip: bytes) -> Parts:
        return self._known.get(sha256(clip).digest(), lambda: self._prepare(clip))


def sample_audio(clip: bytes, rate: int) -> Array:
    return samples.decoded(clip, rate, LONGEST_FILE)[: samples.LONGEST * rate]


def kaldi_bank(audio: Array) -> Array:
    """`[frames, 80]` from 16 kHz."""
    bank: Array = spectrogram(
        audio,
        window_function(400, "povey", periodic=False),
        frame_length=400,
        hop_length=160,
        fft_length=512,
        power=2.0,
        center=False,
        preemphasis=0.97,
        remove_dc_offset=True,
        mel_filters=mel_filter_bank(257, 80, 20, 8000, 16_000, None, "kaldi", True),
        mel_floor=float(np.finfo(np.float32).eps),
        log_mel="log",
    )
    return np.ascontiguousarray(bank.T)


def flow_mel(audio: Array, highest: float) -> Array:
    """`[frames, 80]` from 24 kHz."""
    frames = sliding_window_view(np.pad(audio, (FFT - MEL_HOP) // 2, "reflect"), FFT)[::MEL_HOP]
    spectrum = np.abs(np.fft.rfft(frames * np.hanning(FFT + 1)[:-1]))
    bands = np.sqrt(spectrum**2 + 1e-9) @ _bands(highest)
    logs: Array = np.log(np.maximum(bands, 1e-5)).astype(np.float32)
    return logs


@cache
def _bands(highest: float) -> Array:
    return mel_filter_bank(FFT // 2 + 1, MEL_BINS, 0, highest, SAMPLE_RATE, "slaney", "slaney")


def _bytes(value: object) -> int:
    if isinstance(value, Payload):
        return sum(map(_bytes, value.values()))
    return value.nbytes if isinstance(value, np.ndarray) else 0
