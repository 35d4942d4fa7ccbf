"""Voice cloning's features: a clip's speech codes, speaker embedding and mel frames."""

from collections.abc import AsyncIterator, Callable, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

import numpy as np
from cachetools import LRUCache, cached
from numpy.lib.stride_tricks import sliding_window_view
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from omni_ray.media import mel, samples
from omni_ray.messages import Stream, VoiceClip, VoiceFeatures
from omni_ray.models.common.speech.shapes import MEL_BINS, MEL_HOP, SAMPLE_RATE
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.onnx_session import open_session
from omni_ray.stages import Call, Encoder, Runtime

FFT = 1920
TOKENIZER_BINS = 128
KEPT_BYTES = 2**28
LONGEST_FILE = 600  # seconds; a checkpoint's own clip has not been through the gateway's check
VoiceParts = Sequence[Payload]  # a clip's `VoiceFeatures`, one for each stage that needs some


class VoiceFeatureExtractor:
    """Runs the ONNX speech tokenizer and speaker model. The mel's bands end at `fmax` Hz."""

    def __init__(self, tokenizer: Path, speaker: Path, fmax: float | None, threads: int) -> None:
        self._tokenizer = open_session(str(tokenizer), threads)
        self._speaker = open_session(str(speaker), threads)
        self._fmax = fmax or SAMPLE_RATE / 2

    def of(self, clip: bytes) -> tuple[Array, Array, Array]:
        """An audio file's codes, speaker embedding and mel frames."""
        at_16k, at_24k = (sample_audio(clip, rate) for rate in (mel.SAMPLE_RATE, SAMPLE_RATE))
        spectrum = mel.log_mel(at_16k, TOKENIZER_BINS, len(at_16k))[None]
        names = [node.name for node in self._tokenizer.get_inputs()]
        values = spectrum, np.array([spectrum.shape[2]], np.int32)
        codes = self._tokenizer.run(None, dict(zip(names, values, strict=True)))[0]
        bank = kaldi_bank(at_16k)
        centred = {self._speaker.get_inputs()[0].name: (bank - bank.mean(axis=0))[None]}
        speaker = self._speaker.run(None, centred)[0]
        return codes.ravel().astype(np.int64), speaker.ravel(), flow_mel(at_24k, self._fmax)


class VoiceEncoder(Encoder):
    """The encoder stage for voice cloning, with an LRU cache of each clip's features."""

    def __init__(self, prepare: Callable[[bytes], VoiceParts], runtime: Runtime) -> None:
        lru = LRUCache[bytes, VoiceParts](KEPT_BYTES, lambda parts: sum(map(_bytes, parts)))
        encode = cached(lru, key=lambda clip: sha256(clip).digest())(prepare)
        # One thread looks up and fills the cache, so concurrent requests share the work.
        self._batcher = Batcher[bytes, VoiceParts](lambda clips: [*map(encode, clips)], runtime)
        self._batcher.warm_up(samples.silence())

    async def encode_voice(
        self, call: Call, clips: AsyncIterator[VoiceClip]
    ) -> Stream[VoiceFeatures]:
        async for voice in clips:
            for offset, part in enumerate(await self._batcher.submit(voice.clip)):
                kind = type(part) if isinstance(part, VoiceFeatures) else VoiceFeatures
                yield kind.of(Payload(part, offset=offset))

    def check_health(self) -> None:
        self._batcher.check_health()


def sample_audio(clip: bytes, rate: int) -> Array:
    return samples.decoded(clip, rate, LONGEST_FILE)[: samples.LONGEST * rate]


def kaldi_bank(audio: Array) -> Array:
    """Kaldi's filter bank, `[frames, 80]`, of 16 kHz audio: the speaker model's input."""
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


def flow_mel(audio: Array, fmax: float) -> Array:
    """The flow's log-mel spectrogram, `[frames, 80]`, of 24 kHz audio."""
    frames = sliding_window_view(np.pad(audio, (FFT - MEL_HOP) // 2, "reflect"), FFT)[::MEL_HOP]
    spectrum = np.abs(np.fft.rfft(frames * np.hanning(FFT + 1)[:-1]))
    bands = np.sqrt(spectrum**2 + 1e-9) @ _bands(fmax)
    logs: Array = np.log(np.maximum(bands, 1e-5)).astype(np.float32)
    return logs


@cache
def _bands(fmax: float) -> Array:
    return mel_filter_bank(FFT // 2 + 1, MEL_BINS, 0, fmax, SAMPLE_RATE, "slaney", "slaney")


def _bytes(value: object) -> int:
    if isinstance(value, Payload):
        return sum(map(_bytes, value.values()))
    return value.nbytes if isinstance(value, np.ndarray) else 0
