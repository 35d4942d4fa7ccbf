"""The talker's arithmetic: one frame of codes for each of a batch of utterances."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from omni_ray.engines.prompt import text_positions
from omni_ray.engines.sampling import Sampling, rng_at, sample
from omni_ray.engines.torch.packed import SequenceKVCache, run_packed
from omni_ray.engines.torch.sampling import sample_on_device
from omni_ray.engines.torch.static_shape import StaticShapeDecoder
from omni_ray.payload import Array, Payload
from omni_ray.runtime.device import Placement, as_array

CONTROL_CODES = 1024  # at the top of the talker's vocabulary
TOP_K, PREDICTOR_TOP_P = 50, 0.8
Frame = tuple[int, ...]


@dataclass(eq=False)
class Utterance:
    opening: Payload
    speaker: str
    seed: int
    text: list[Array] = field(default_factory=list)  # each token's embedding so far
    frames: list[Frame] = field(default_factory=list)
    cache: SequenceKVCache = field(default_factory=SequenceKVCache)


class CodeWriter:
    def __init__(self, talker: Any, temperature: float, place: Placement, compiles: bool) -> None:
        self._talker, self._config, self._place = talker, talker.config, place
        self._predictor = talker.code_predictor
        self._body_steps = StaticShapeDecoder(talker.model, place, compiles)
        self._predictor_steps = StaticShapeDecoder(self._predictor.model, place, compiles)
        self._tables = [talker.model.codec_embedding, *self._predictor.model.codec_embedding]
        self._first = Sampling(0, temperature=temperature, top_k=TOP_K, repetition_penalty=1.05)
        self._banned = np.zeros(self._config.text_config.vocab_size, np.float32)
        self._banned[-CONTROL_CODES:] = -np.inf
        self._banned[self._config.codec_eos_token_id] = 0

    @torch.inference_mode()
    def step(self, batch: list[Utterance]) -> list[Frame | None]:
        """Each one's next frame, or None at its end. The text row for it must have come."""
        lengths = [utterance.cache.length for utterance in batch]
        try:
            return self._step(batch)
        except Exception:  # the worker tries each again alone
            for utterance, length in zip(batch, lengths, strict=True):
                utterance.cache.length = length
            raise

    def _step(self, batch: list[Utterance]) -> list[Frame | None]:
        hidden = self._read(batch)
        logits = as_array(self._talker.codec_head(hidden)) + self._banned
        firsts = [
            sample(row, replace(self._first, seed=u.seed), (), [f[0] for f in u.frames], "talker")
            for row, u in zip(logits, batch, strict=True)
        ]
        frames = self._predict(batch, hidden, firsts).tolist()
        return [None if f[0] == self._config.codec_eos_token_id else tuple(f) for f in frames]

    def _read(self, batch: list[Utterance]) -> torch.Tensor:
        """Prompts have any length, so only the running utterances take the fixed step."""
        hidden: dict[Utterance, torch.Tensor] = {}
        fresh, running = ([u for u in batch if bool(u.cache.length) == n] for n in (False, True))
        for group in filter(None, (fresh, running)):
            rows, places = zip(*map(self._unread, group), strict=True)
            caches, positions = [u.cache for u in group], np.concatenate(places, axis=1)
            if group is fresh:
                states = run_packed(self._talker.model, caches, rows, positions)
            else:
                states = self._body_steps.run(caches, torch.stack(rows), positions)[:, -1]
            hidden.update(zip(group, states, strict=True))
        return torch.stack([hidden[utterance] for utterance in batch])

    def _predict(
        self, batch: list[Utterance], hidden: torch.Tensor, firsts: list[int]
    ) -> torch.Tensor:
        """Whole frames. The draws are made beforehand, so no logits leave the device."""
        heads, caches = self._predictor.lm_head, [SequenceKVCache() for _ in batch]
        shape = len(heads), self._predictor.config.vocab_size
        randoms = [rng_at(u.seed, "predictor", len(u.frames)) for u in batch]
        draws = self._place.exact(np.stack([r.standard_exponential(shape, "f4") for r in randoms]))
        codes = [self._place.exact(firsts)]
        self._predictor_steps.run(caches, hidden[:, None])
        for number, head in enumerate(heads):
            fed = self._tables[number](codes[-1])[:, None]
            logits = head(self._predictor_steps.run(caches, fed)[:, -1]).float()
            sampled = self._first.temperature > 0
            codes.append(
                sample_on_device(logits, draws[:, number], TOP_K, PREDICTOR_TOP_P)
                if sampled
                else logits.argmax(dim=1)
            )
        return torch.stack(codes, dim=1)

    def _unread(self, utterance: Utterance) -> tuple[torch.Tensor, Array]:
        """What the model has yet to read. After a restart, that is everything."""
        known = utterance.opening.array("positions")
        prompt = [] if utterance.cache.length else [self._prompt(utterance)]
        count = len(utterance.frames) if prompt else 1
        if count:
            numbers = range(len(utterance.frames) - count, len(utterance.frames))
            sounds = self._sounds(utterance.frames[-count:])
            prompt.append(sounds + self._said([self._text_row(utterance, n + 1) for n in numbers]))
        rows = torch.cat(prompt)
        following = known.max(initial=-1) + 1 + max(utterance.cache.length - known.shape[1], 0)
        if utterance.cache.length:
            return rows, text_positions(following, len(rows))
        return rows, np.concatenate(
            [known, text_positions(following, len(rows) - known.shape[1])], axis=1
        )

    def _prompt(self, utterance: Utterance) -> torch.Tensor:
        opening, config = utterance.opening, self._config
        users, is_media = (
            self._place.floats(opening["rows"]),
            self._place.exact(opening["is_media"]),
        )
        heard, read = self._talker.hidden_projection(users), self._talker.text_projection(users)
        pad, begin, _ = opening["marks"]
        text = self._said([*opening["header"], pad, pad, pad, pad, begin, utterance.text[0]])
        codes = [
            config.codec_nothink_id,
            config.codec_think_bos_id,
            config.codec_think_eos_id,
            config.speaker_id[utterance.speaker],
            config.codec_pad_id,
            config.codec_bos_id,
        ]
        text[-len(codes) :] += self._tables[0](self._place.exact(codes))
        return torch.cat([torch.where(is_media[:, None], heard, read), text])

    def _text_row(self, utterance: Utterance, number: int) -> Array:
        """A token, then the end mark once, then padding."""
        pad, _, end = utterance.opening["marks"]
        count = len(utterance.text)
        row: Array = utterance.text[number] if number < count else end if number == count else pad
        return row

    def _said(self, embeddings: Sequence[Array]) -> torch.Tensor:
        rows: torch.Tensor = self._talker.text_projection(self._place.floats(np.stack(embeddings)))
        return rows

    def _sounds(self, frames: Sequence[Frame]) -> torch.Tensor:
        books = self._place.exact(frames).T
        return torch.stack([table(b) for table, b in zip(self._tables, books, strict=True)]).sum(0)
