"""Windows of audio in, the encoder's states out."""

from contextlib import aclosing

import ctranslate2
import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.worker import Worker
from omni_ray.errors import BadPayload
from omni_ray.media.mel import log_mel
from omni_ray.models.whisper import SAMPLE_RATE, WINDOW_SECONDS, WhisperOptions
from omni_ray.models.whisper.convert import load_encoder
from omni_ray.payload import Array, Payload
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.streams import in_order, numbered

WINDOW = WINDOW_SECONDS * SAMPLE_RATE


class WhisperEncoder:
    def __init__(self, checkpoint: Checkpoint, options: WhisperOptions, runtime: Runtime) -> None:
        self._bins = checkpoint.json("config.json")["num_mel_bins"]
        self._model = load_encoder(checkpoint, options.precision, runtime.threads)
        # One window already fills a CPU, so a batch would only delay its first member.
        self._worker = Worker(self._encode, runtime)
        self._worker.warm_up(np.zeros(SAMPLE_RATE, np.float32))

    async def run(self, call: Call) -> Chunks:
        windows = numbered(call.inputs, call.consumed)
        async with aclosing(in_order(windows, self._window, at_once=2)) as chunks:
            async for chunk in chunks:
                yield chunk

    def check_health(self) -> None:
        self._worker.check_health()

    async def _window(self, item: tuple[int, Payload]) -> Payload:
        number, window = item
        audio = window.array("audio")
        if window.need("sample_rate", int) != SAMPLE_RATE or len(audio) > WINDOW:
            raise BadPayload(f"Whisper takes up to {WINDOW_SECONDS} s at {SAMPLE_RATE} Hz")
        return Payload(
            offset=number,
            consumed=number + 1,
            start=window.option("start", float, 0.0),
            seconds=len(audio) / SAMPLE_RATE,
            bulk={"states": await self._worker.submit(audio)},
        )

    def _encode(self, clips: list[Array]) -> list[Array]:
        mel = np.stack([log_mel(audio, self._bins, WINDOW) for audio in clips])
        return list(np.array(self._model.encode(ctranslate2.StorageView.from_array(mel))))
