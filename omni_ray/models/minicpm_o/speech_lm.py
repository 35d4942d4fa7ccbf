"""The talker's Llama, which predicts codes from the thinker's tokens and hidden states."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers import LlamaConfig, LlamaModel

from omni_ray.engines.sampling import Bias, Draw, Scale
from omni_ray.models.minicpm_o.layout import TtsShape
from omni_ray.models.minicpm_o.weights import Projector
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement

RECENT, REPETITION = 16, 1.05  # the repetition penalty's window and size
TOP_P, TOP_K, FEWEST_KEPT = 0.85, 25, 3


class TextToken(NamedTuple):
    token: int
    state: Array | None = None  # the thinker's hidden state; a control token has none


TalkerRow = int | TextToken  # a code, or a token


class MiniSpeechLm(nn.Module):
    def __init__(self, shape: TtsShape) -> None:
        super().__init__()
        sizes = shape.model_dump(include=set(LlamaConfig().to_dict()))
        self.model: Any = LlamaModel(LlamaConfig(**sizes))
        codes, width = shape.num_audio_tokens, shape.hidden_size
        self.emb_text = nn.Embedding(shape.num_text_tokens, width)
        self.emb_code = nn.ModuleList([nn.Embedding(codes, width)])
        self.projector_semantic = Projector(shape.llm_dim, width)
        # The head is weight-normalised, and these are its checkpoint keys.
        parts = {"original0": torch.empty(codes, 1), "original1": torch.empty(codes, width)}
        stored = nn.ModuleDict({"weight": nn.ParameterDict(parts)})
        self.head_code: Any = nn.ModuleList([nn.ModuleDict({"parametrizations": stored})])

    def embed(self, rows: Sequence[TalkerRow]) -> Tensor:
        place = Placement(self.emb_text.weight.device, self.emb_text.weight.dtype)
        codes = [row if isinstance(row, int) else 0 for row in rows]
        embedded: Tensor = self.emb_code[0](place.tensor(codes))
        if texts := {n: row for n, row in enumerate(rows) if isinstance(row, TextToken)}:
            tokens = place.tensor([row.token for row in texts.values()])
            embedded[place.tensor(list(texts))] = self.emb_text(tokens)
        if states := {n: row.state for n, row in texts.items() if row.state is not None}:
            semantic = self.projector_semantic(place.floats(np.stack([*states.values()])))
            embedded[place.tensor(list(states))] += normalize(semantic, dim=1)
        return embedded


def code_draw(
    recent: Sequence[int], banned: Sequence[int], temperature: float, trim: bool, key: int
) -> Draw:
    """Sample a code under a repetition penalty, and with top-k and top-p if `trim` is set."""
    counts = Counter(recent[-RECENT:])
    penalty = Scale.penalty(list(counts), REPETITION ** np.array(list(counts.values())))
    draw = Draw(key, temperature, scale=penalty, biases=[Bias(banned)])
    if trim:
        return replace(draw, top_k=TOP_K, top_p=TOP_P, top_p_before_top_k=True, fewest=FEWEST_KEPT)
    return draw
