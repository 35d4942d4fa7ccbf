"""Qwen3-Omni's encoder stage: audio, images and video in, embeddings for the thinker out."""

import asyncio

import numpy as np
import torch

from omni_ray.checkpoint import Checkpoint
from omni_ray.messages import AudioInput, Embeddings, EncodedMedia, media_input
from omni_ray.models.common.audio_tower import AudioTower
from omni_ray.models.qwen3_omni import OmniOptions, modules
from omni_ray.models.qwen3_omni.messages import EncodedFrames
from omni_ray.models.qwen3_omni.positions import interleaved, row_layout
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array
from omni_ray.stages import Runtime


class OmniEncoder(AudioTower):
    """The audio tower, and the vision tower on a thread of its own."""

    shortest = 800

    def __init__(self, checkpoint: Checkpoint, options: OmniOptions, runtime: Runtime) -> None:
        config = modules.read_config(checkpoint)
        self._placement = Placement.of(runtime, options.precision_on(runtime))
        self._towers = modules.load("encoder", checkpoint, config, self._placement)
        self._vision = config.thinker_config.vision_config
        self._positions_per_second = config.thinker_config.position_id_per_seconds
        settings = checkpoint.optional_json("preprocessor_config.json")
        self._mean = self._placement.tensor(settings.get("image_mean", [0.5] * 3))
        self._std = self._placement.tensor(settings.get("image_std", [0.5] * 3))
        self._vision_batcher = Batcher[Array, Array](
            lambda batch: [*map(self._embed_frames, batch)], runtime
        )
        self._unit = self._vision.patch_size * self._vision.spatial_merge_size
        self._vision_batcher.warm_up(np.zeros((1, self._unit, self._unit, 3), np.uint8))
        super().__init__(config.thinker_config.audio_config, runtime)

    def check_health(self) -> None:
        super().check_health()
        self._vision_batcher.check_health()

    def embed(self, mels: list[Array]) -> torch.Tensor:
        features = self._placement.floats(np.concatenate(mels, axis=1))
        lengths = self._placement.tensor([mel.shape[1] for mel in mels])
        hidden = self._towers.audio_tower(
            features, lengths, cu_seqlens=self.attention_windows(mels)
        )
        rows: torch.Tensor = hidden.last_hidden_state
        return rows

    async def encode(self, media: Payload) -> EncodedMedia:
        media = media_input(media)
        if isinstance(media, AudioInput):
            return await super().encode(media)
        frames, depth = media.frames, self._vision.temporal_patch_size
        grid = (-(-len(frames) // depth), *(side // self._unit for side in frames.shape[1:3]))
        seconds_per_step, sound_rows = depth * media.seconds_per_frame, 0
        rows = await self._vision_batcher.submit(frames)
        if media.sound is not None:
            sound = Embeddings.of((await super().encode(media.sound)).bulk).rows
            sound_rows = len(sound)
            layout = row_layout(grid, seconds_per_step, sound_rows, self._positions_per_second)
            # Here, so that the thinker reads the rows in place from the object store.
            rows = await asyncio.to_thread(interleaved, rows, sound, layout.is_sound)
        return EncodedFrames(
            kind=media.kind,
            grid=grid,
            seconds_per_step=seconds_per_step,
            sound_rows=sound_rows,
            bulk=Embeddings(rows=rows),
        )

    @torch.inference_mode()
    def _embed_frames(self, frames: Array) -> Array:
        """Embed `[frames, height, width, 3]` bytes. DeepStack features are appended to each row."""
        depth, size = self._vision.temporal_patch_size, self._vision.patch_size
        merge = self._vision.spatial_merge_size
        frames = np.concatenate([frames, *[frames[-1:]] * (-len(frames) % depth)])
        down, across = (side // self._unit for side in frames.shape[1:3])
        grid = self._placement.tensor([[1, down * merge, across * merge]])
        rows = []
        # Attention stays within one step of time, so steps are encoded apart, in little memory.
        for step in np.split(frames, len(frames) // depth):
            pixels = (self._placement.tensor(step) / 255 - self._mean) / self._std
            blocks = pixels.reshape(depth, down, merge, size, across, merge, size, 3)
            patches = blocks.permute(1, 4, 2, 5, 7, 0, 3, 6).reshape(-1, 3 * depth * size * size)
            out = self._towers.visual(patches.to(self._placement.dtype), grid)
            rows.append(as_array(torch.cat([out.pooler_output, *out.deepstack_features], dim=1)))
        return np.concatenate(rows)
