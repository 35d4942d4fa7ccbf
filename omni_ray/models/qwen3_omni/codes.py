"""The talker's decode step: one codec frame for each utterance of a batch.

It is not an `IncrementalDecoder`, since it needs M-RoPE positions, and runs a second model, the
code predictor, within each step.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from omni_ray.engines.prompt import text_positions
from omni_ray.engines.sampling import Sampling, rng_at, sample
from omni_ray.engines.torch.incremental import extend_caches
from omni_ray.engines.torch.packed import SequenceKVCache, rollback_on_error
from omni_ray.engines.torch.sampling import sample_on_device
from omni_ray.engines.torch.static_shape import StaticShapeDecoder
from omni_ray.models.qwen3_omni.messages import OmniTalkerPrompt
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement, as_array

CONTROL_CODES = 1024  # at the top of the talker's vocabulary
TOP_K, PREDICTOR_TOP_P = 50, 0.8
Frame = tuple[int, ...]


@dataclass(eq=False)
class Utterance:
    prompt: OmniTalkerPrompt
    speaker: str
    seed: int
    text: list[Array] = field(default_factory=list)  # each token's embedding so far
    frames: list[Frame] = field(default_factory=list)
    cache: SequenceKVCache = field(default_factory=SequenceKVCache)


class FrameGenerator:
    """Samples a frame's first code from the talker, and the others from its code predictor."""

    def __init__(self, talker: Any, temperature: float, place: Placement, compiles: bool) -> None:
        self._talker, self._config, self._placement = talker, talker.config, place
        self._predictor = talker.code_predictor
        self._talker_steps = StaticShapeDecoder(talker.model, place, compiles)
        self._predictor_steps = StaticShapeDecoder(self._predictor.model, place, compiles)
        self._tables = [talker.model.codec_embedding, *self._predictor.model.codec_embedding]
        self._sampling = Sampling(0, temperature=temperature, top_k=TOP_K, repetition_penalty=1.05)
        self._banned = np.zeros(self._config.text_config.vocab_size, np.float32)
        self._banned[-CONTROL_CODES:] = -np.inf
        self._banned[self._config.codec_eos_token_id] = 0

    @torch.inference_mode()
    def step(self, batch: list[Utterance]) -> list[Frame | None]:
        """Each utterance's next frame, or None at its end. Its text row must have arrived."""
        caches = [utterance.cache for utterance in batch]
        with rollback_on_error(caches):
            rows, positions = zip(*map(self._pending_input, batch), strict=True)
            states = extend_caches(self._talker.model, self._talker_steps, caches, rows, positions)
            hidden = torch.stack([own[-1] for own in states])
            logits = as_array(self._talker.codec_head(hidden)) + self._banned
            firsts = list(map(self._first_code, batch, logits))
            frames = self._predict(batch, hidden, firsts).tolist()
        return [None if f[0] == self._config.codec_eos_token_id else tuple(f) for f in frames]

    def _first_code(self, utterance: Utterance, logits: Array) -> int:
        earlier = [frame[0] for frame in utterance.frames]
        return sample(logits, replace(self._sampling, seed=utterance.seed), (), earlier, "talker")

    def _predict(self, batch: list[Utterance], hidden: Tensor, firsts: list[int]) -> Tensor:
        """Complete the frames. The noise is made beforehand, so no logits leave the device."""
        heads, caches = self._predictor.lm_head, [SequenceKVCache() for _ in batch]
        shape = len(heads), self._predictor.config.vocab_size
        rngs = [rng_at(u.seed, "predictor", len(u.frames)) for u in batch]
        variates = np.stack([rng.standard_exponential(shape, "f4") for rng in rngs])
        noise = self._placement.tensor(variates)
        codes = [self._placement.tensor(firsts)]
        self._predictor_steps.run(caches, hidden[:, None])
        for number, head in enumerate(heads):
            rows = self._tables[number](codes[-1])[:, None]
            logits = head(self._predictor_steps.run(caches, rows)[:, -1]).float()
            if self._sampling.temperature > 0:
                codes.append(sample_on_device(logits, noise[:, number], TOP_K, PREDICTOR_TOP_P))
            else:
                codes.append(logits.argmax(dim=1))
        return torch.stack(codes, dim=1)

    def _pending_input(self, utterance: Utterance) -> tuple[Tensor, Array]:
        """The rows that are not in the KV cache, and their positions. At first, that is all."""
        known, cached = utterance.prompt.positions, utterance.cache.length
        following = known.max(initial=-1) + 1 + max(cached - known.shape[1], 0)
        if cached:
            rows = self._frame_rows(utterance, len(utterance.frames) - 1)
            return rows, text_positions(following, 1)
        rows = self._prompt_rows(utterance)
        if utterance.frames:  # another replica began it
            rows = torch.cat([rows, self._frame_rows(utterance, 0)])
        later = text_positions(following, len(rows) - known.shape[1])
        return rows, np.concatenate([known, later], axis=1)

    def _frame_rows(self, utterance: Utterance, first: int) -> Tensor:
        """The input for each frame from `first` on: its codes, plus the next text token."""
        books = self._placement.tensor(utterance.frames[first:]).T
        codes = torch.stack([table(b) for table, b in zip(self._tables, books, strict=True)]).sum(0)
        text = [self._text_row(utterance, n + 1) for n in range(first, len(utterance.frames))]
        return codes + self._project_text(text)

    def _prompt_rows(self, utterance: Utterance) -> Tensor:
        prompt, config, talker = utterance.prompt, self._config, self._talker
        users = self._placement.floats(prompt.rows)
        is_media = self._placement.tensor(prompt.is_media)
        as_media, as_text = talker.hidden_projection(users), talker.text_projection(users)
        pad, begin, _ = prompt.marks
        text = self._project_text([*prompt.header, pad, pad, pad, pad, begin, utterance.text[0]])
        no_think = [config.codec_nothink_id, config.codec_think_bos_id, config.codec_think_eos_id]
        speaker = config.speaker_id[utterance.speaker]
        codes = [*no_think, speaker, config.codec_pad_id, config.codec_bos_id]
        text[-len(codes) :] += self._tables[0](self._placement.tensor(codes))
        return torch.cat([torch.where(is_media[:, None], as_media, as_text), text])

    def _text_row(self, utterance: Utterance, number: int) -> Array:
        """A text token's embedding. Past the text comes the end mark once, and then padding."""
        pad, _, end = utterance.prompt.marks
        count = len(utterance.text)
        row: Array = utterance.text[number] if number < count else end if number == count else pad
        return row

    def _project_text(self, embeddings: Sequence[Array]) -> Tensor:
        stacked = self._placement.floats(np.stack(embeddings))
        rows: Tensor = self._talker.text_projection(stacked)
        return rows
