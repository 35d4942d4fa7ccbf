"""The talker's network: Llama, which reads the thinker's tokens and states, and its own codes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from transformers import LlamaConfig, LlamaModel

from omni_ray.engines.sampling import sample_index, softmax, top_k_top_p
from omni_ray.models.minicpm_o.layout import TtsShape
from omni_ray.models.minicpm_o.weights import Projector
from omni_ray.payload import Array

RECENT, REPETITION = 16, 1.05
TOP_P, TOP_K, FEWEST_KEPT = 0.85, 25, 3


class Text(NamedTuple):
    token: int
    state: Array | None = None


Row = int | Text  # a code, or a token


class SpeechLm(nn.Module):
    def __init__(self, shape: TtsShape) -> None:
        super().__init__()
        sizes = shape.model_dump(include=set(LlamaConfig().to_dict()))
        self.model: Any = LlamaModel(LlamaConfig(**sizes))
        codes, width = shape.num_audio_tokens, shape.hidden_size
        self.emb_text = nn.Embedding(shape.num_text_tokens, width)
        self.emb_code = nn.ModuleList([nn.Embedding(codes, width)])
        self.projector_semantic = Projector(shape.llm_dim, width)
        # A weight norm, as it is stored.
        parts = {"original0": torch.empty(codes, 1), "original1": torch.empty(codes, width)}
        stored = nn.ModuleDict({"weight": nn.ParameterDict(parts)})
        self.head_code: Any = nn.ModuleList([nn.ModuleDict({"parametrizations": stored})])

    def embed(self, rows: Sequence[Row]) -> Tensor:
        table = self.emb_text.weight
        codes = [row if isinstance(row, int) else 0 for row in rows]
        embedded: Tensor = self.emb_code[0](torch.tensor(codes, device=table.device))
        if texts := {n: row for n, row in enumerate(rows) if isinstance(row, Text)}:
            embedded[list(texts)] = table[[row.token for row in texts.values()]]
        if states := {n: row.state for n, row in texts.items() if row.state is not None}:
            meaning = self.projector_semantic(torch.tensor(np.stack([*states.values()])).to(table))
            embedded[list(states)] += normalize(meaning, dim=1)
        return embedded


def draw(
    logits: Array,
    recent: Sequence[int],
    temperature: float,
    trimmed: bool,
    random: np.random.Generator,
) -> int:
    penalty = REPETITION ** np.bincount(np.array(recent[-RECENT:], int), minlength=len(logits))
    logits = np.where(logits < 0, logits * penalty, logits / penalty)
    if not temperature:
        return int(logits.argmax())
    weights = softmax(logits / temperature)
    return sample_index(
        top_k_top_p(weights, TOP_P, TOP_K, FEWEST_KEPT) if trimmed else weights, random
    )
