"""The encoder stage of a model whose tower turns each second of log-mel into 13 embeddings."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import numpy as np
import torch

from omni_ray.errors import BadPayload, ConfigError
from omni_ray.media.mel import HOP, SAMPLE_RATE, log_mel
from omni_ray.messages import AudioInput, Embeddings, EncodedMedia, MediaInput, Stream
from omni_ray.models.common.media_digest import with_digest
from omni_ray.payload import Array, Payload, split_batch
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import as_array
from omni_ray.runtime.streams import in_order, numbered
from omni_ray.stages import Call, Encoder, Runtime

BLOCK_FRAMES, BLOCK_ROWS = 100, 13


def rows_for(frames: int) -> int:
    """How many embeddings mel frames become. Three convolutions each halve a block, rounding up."""
    blocks, rest = divmod(frames, BLOCK_FRAMES)
    return blocks * BLOCK_ROWS + -(-rest // 8)


class AudioTower(Encoder, ABC):
    shortest: int  # samples; a shorter clip is padded

    def __init__(self, config: Any, runtime: Runtime) -> None:
        if 2 * config.n_window != BLOCK_FRAMES:
            raise ConfigError(f"an audio tower's n_window must be 50, not {config.n_window}")
        self._bins: int = config.num_mel_bins
        self._window_rows: int = config.n_window_infer // BLOCK_FRAMES * BLOCK_ROWS
        self._batcher = Batcher(self._encode, runtime, max_batch=8 if runtime.gpus else 2)
        self._batcher.warm_up(np.zeros(SAMPLE_RATE, np.float32))

    @abstractmethod
    def embed(self, mels: list[Array]) -> torch.Tensor:
        """The rows of all these `[bins, frames]` clips, one clip after another."""

    def attention_windows(self, mels: list[Array]) -> torch.Tensor:
        """The tower's `cu_seqlens`. On a GPU, each layer would wait three times to read them."""
        size, counts = self._window_rows, [rows_for(mel.shape[1]) for mel in mels]
        lengths = [min(size, count - start) for count in counts for start in range(0, count, size)]
        return torch.tensor([0, *lengths]).cumsum(0, dtype=torch.int32)

    def encode_media(self, call: Call, media: AsyncIterator[MediaInput]) -> Stream[EncodedMedia]:
        return in_order(numbered(media, call.consumed), partial(self._chunk, call), at_once=4)

    def check_health(self) -> None:
        self._batcher.check_health()

    async def encode(self, media: Payload) -> EncodedMedia:
        """Encode one input. A subclass that also takes images overrides this."""
        clip = AudioInput.of(media)
        if clip.sample_rate != SAMPLE_RATE:
            raise BadPayload(f"the audio tower takes {SAMPLE_RATE} Hz")
        # A clip under one block would be padded to its neighbours' length, and change.
        kind = min(len(clip.audio) // HOP, BLOCK_FRAMES)
        embeddings = await self._batcher.submit(clip.audio, kind=kind)
        seconds = len(clip.audio) / SAMPLE_RATE
        return EncodedMedia(kind="audio", start=clip.start, seconds=seconds, bulk=embeddings)

    async def _chunk(self, call: Call, item: tuple[int, MediaInput]) -> EncodedMedia:
        number, media = item
        encoded = await with_digest(call, media, await self.encode(media))
        return EncodedMedia.of(Payload(encoded, offset=number, consumed=number + 1))

    @torch.inference_mode()
    def _encode(self, clips: list[Array]) -> list[Embeddings]:
        mels = [log_mel(clip, self._bins, max(len(clip), self.shortest)) for clip in clips]
        rows = self.embed(mels).split([rows_for(mel.shape[1]) for mel in mels])
        batch = {"rows": [as_array(part) for part in rows]}
        return [Embeddings.of(own) for own in split_batch(batch, len(clips))]
