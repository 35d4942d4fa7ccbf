"""The talker's decode step: one codec frame for each utterance of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from omni_ray.engines.sampling import Bias, Draw, Sampling, draw_for, key_at
from omni_ray.engines.torch.decoder import DecoderSettings
from omni_ray.engines.torch.incremental import DecodeContext, StreamDecoder
from omni_ray.engines.torch.sampling import sample_batch
from omni_ray.models.qwen3_omni.messages import OmniTalkerPrompt
from omni_ray.models.qwen3_omni.predictor import TOP_K, CodePredictor
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.device import Placement

CONTROL_CODES = 1024  # at the top of the talker's vocabulary
CACHED_ROWS = 8192  # of one prompt: some 250 turns. A whole context's would crowd a shared GPU.
Frame = tuple[int, ...]


class TalkerRow(NamedTuple):
    """One input of the talker: a projected row of the thinker's, plus the embeddings of codes."""

    thinker_row: Array
    position: Array | float  # on M-RoPE's three axes
    codes: Sequence[int] = ()  # from the first codebook on
    is_media: bool = False  # the row is a hidden state, and not a token's embedding


@dataclass(eq=False)
class Utterance:
    prompt: OmniTalkerPrompt
    speaker: str
    seed: int
    text: list[Array] = field(default_factory=list)  # each token's embedding so far
    frames: list[Frame] = field(default_factory=list)
    context: DecodeContext[TalkerRow] = field(default_factory=DecodeContext)

    def text_row(self, number: int) -> Array:
        """A text token's embedding. Past the text comes the end mark once, and then padding."""
        pad, _, end = self.prompt.marks
        count = len(self.text)
        row: Array = self.text[number] if number < count else end if number == count else pad
        return row


class FrameGenerator(StreamDecoder[TalkerRow, Draw, Frame]):
    """Samples a frame's first code from the talker, and the others from its code predictor."""

    def __init__(
        self,
        talker: Any,
        temperature: float,
        place: Placement,
        compiles: bool,
        runtime: Runtime,
        max_batch: int,
        prefix_tokens: int = 0,
    ) -> None:
        self._talker, config = talker, talker.config
        context = config.text_config.max_position_embeddings
        settings = DecoderSettings(max_batch, context, runtime.cache_bytes, compiles, mrope=True)
        super().__init__(talker.model, place, runtime, settings, prefix_tokens)
        self._sampling = Sampling(0, temperature=temperature, top_k=TOP_K, repetition_penalty=1.05)
        self._predictor = CodePredictor(talker, not temperature, place, max_batch * compiles)
        controls = np.arange(config.text_config.vocab_size)[-CONTROL_CODES:]
        self._banned = Bias(controls[controls != config.codec_eos_token_id])
        # All the codebooks as one table, after a row of zeros that stands for no code.
        tables = [talker.model.codec_embedding, *talker.code_predictor.model.codec_embedding]
        weights = [torch.zeros_like(tables[0].weight[:1]), *(table.weight for table in tables)]
        self._table, self._table_starts = torch.cat(weights), np.cumsum([*map(len, weights[:-1])])
        blank = TalkerRow(np.zeros(config.thinker_hidden_size, np.float32), 0, is_media=True)
        self._warm_up(blank, self._draw(0, [(0,)]))

    async def next_frame(self, utterance: Utterance, due: float | None = None) -> Frame | None:
        """The next frame, or None at the utterance's end. Its text row must have arrived."""
        context, frames, first = utterance.context, utterance.frames, len(utterance.frames) - 1
        if not len(context):  # it may have frames, if another replica began it
            context.pending, first = self._prompt_rows(utterance), 0
            context.keys = utterance.prompt.cache_keys[:CACHED_ROWS]
        for number in range(first, len(frames)):
            position = (context.pending or context.history)[-1].position + 1
            context.pending.append(
                TalkerRow(utterance.text_row(number + 1), position, frames[number])
            )
        frame, _ = await self.advance(context, self._draw(utterance.seed, frames), due=due)
        return None if not frame or frame[0] == self._talker.config.codec_eos_token_id else frame

    def embed(self, rows: Sequence[TalkerRow]) -> Tensor:
        place, talker = self._place, self._talker
        given = place.floats(np.stack([row.thinker_row for row in rows]))
        projected: Tensor = talker.text_projection(given)
        if any(is_media := [row.is_media for row in rows]):
            as_media = talker.hidden_projection(given)
            projected = as_media.where(place.tensor(is_media)[:, None], projected)
        indices = np.zeros((len(rows), len(self._table_starts)), np.int64)
        for own, row in zip(indices, rows, strict=True):
            own[: len(row.codes)] = self._table_starts[: len(row.codes)] + row.codes
        return projected + self._table[place.tensor(indices)].sum(dim=1)

    def positions(self, rows: Sequence[TalkerRow]) -> Array:
        positions = np.empty((len(rows), 3), np.float32)
        for own, row in zip(positions, rows, strict=True):
            own[:] = row.position
        return positions.T

    def sample(self, hidden: Tensor, wanted: Sequence[Draw]) -> Sequence[Frame]:
        first_codes = sample_batch(self._talker.codec_head(hidden), wanted, self._place)
        keys = [key_at(draw.key, "predictor", 0) for draw in wanted]
        return [tuple(frame) for frame in self._predictor(hidden, first_codes, keys).tolist()]

    def _draw(self, seed: int, frames: Sequence[Frame]) -> Draw:
        earlier = [frame[0] for frame in frames]
        return draw_for(replace(self._sampling, seed=seed), (), earlier, "talker", [self._banned])

    def _prompt_rows(self, utterance: Utterance) -> list[TalkerRow]:
        """The user's turns, the assistant's header, and six rows that name the speaker."""
        prompt, config = utterance.prompt, self._talker.config
        users = zip(
            prompt.order.tolist(), prompt.positions.T, prompt.is_media.tolist(), strict=True
        )
        rows = [TalkerRow(prompt.rows[n], at, (), is_media) for n, at, is_media in users]
        pad, begin, _ = prompt.marks
        texts = [*prompt.header, pad, pad, pad, pad, begin, utterance.text[0]]
        no_think = [config.codec_nothink_id, config.codec_think_bos_id, config.codec_think_eos_id]
        speaker = config.speaker_id[utterance.speaker]
        controls = [*no_think, speaker, config.codec_pad_id, config.codec_bos_id]
        codes = [*[[]] * len(prompt.header), *([code] for code in controls)]
        following = float(prompt.positions[:, -1:].max(initial=-1)) + 1
        pairs = enumerate(zip(texts, codes, strict=True))
        return rows + [TalkerRow(text, following + n, own) for n, (text, own) in pairs]
