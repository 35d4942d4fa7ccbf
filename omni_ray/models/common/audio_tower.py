"""The encoder stage of a model whose tower turns each second of log-mel into 13 embeddings."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import aclosing
from typing import Any

import numpy as np
import torch

from omni_ray.errors import BadPayload, ConfigError
from omni_ray.media.mel import HOP, SAMPLE_RATE, log_mel
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import as_array
from omni_ray.runtime.streams import in_order, numbered
from omni_ray.stages import Call, Chunks, Runtime

BLOCK_FRAMES, BLOCK_ROWS = 100, 13


def rows_for(frames: int) -> int:
    """Three convolutions each halve a block, rounding up."""
    blocks, rest = divmod(frames, BLOCK_FRAMES)
    return blocks * BLOCK_ROWS + -(-rest // 8)


class AudioTower(ABC):
    shortest: int  # samples; a shorter clip is padded

    def __init__(self, config: Any, runtime: Runtime) -> None:
        if 2 * config.n_window != BLOCK_FRAMES:
            raise ConfigError(f"an audio tower's n_window must be 50, not {config.n_window}")
        self._bins: int = config.num_mel_bins
        self._worker = Batcher(self._encode, runtime, max_batch=8 if runtime.gpus else 2)
        self._worker.warm_up(np.zeros(SAMPLE_RATE, np.float32))

    @abstractmethod
    def embed(self, mels: list[Array]) -> torch.Tensor:
        """The rows of all these `[bins, frames]` clips, one clip after another."""

    async def run(self, call: Call) -> Chunks:
        async with aclosing(
            in_order(numbered(call.inputs, call.consumed), self._chunk, 4)
        ) as chunks:
            async for chunk in chunks:
                yield chunk

    def check_health(self) -> None:
        self._worker.check_health()

    async def encode(self, given: Payload) -> Payload:
        audio = given.array("audio")
        if given.need("sample_rate", int) != SAMPLE_RATE:
            raise BadPayload(f"the audio tower takes {SAMPLE_RATE} Hz")
        # A clip under one block would be padded to its neighbours' length, and change.
        kind: Hashable = min(len(audio) // HOP, BLOCK_FRAMES)
        return Payload(
            kind="audio",
            start=given.option("start", float, 0.0),
            seconds=len(audio) / SAMPLE_RATE,
            bulk={"rows": await self._worker.submit(audio, kind=kind)},
        )

    async def _chunk(self, item: tuple[int, Payload]) -> Payload:
        return Payload(await self.encode(item[1]), offset=item[0], consumed=item[0] + 1)

    @torch.inference_mode()
    def _encode(self, clips: list[Array]) -> list[Array]:
        mels = [log_mel(clip, self._bins, max(len(clip), self.shortest)) for clip in clips]
        rows = self.embed(mels).split([rows_for(mel.shape[1]) for mel in mels])
        return [as_array(part) for part in rows]
