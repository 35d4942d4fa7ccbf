"""The speech-token LM: Qwen2, with a second table of embeddings and a head of its own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from transformers import Qwen2Config, Qwen2Model, Qwen2Tokenizer

from omni_ray.checkpoint import TOKENIZER_FILES, Checkpoint
from omni_ray.engines.sampling import Bias, Draw, MultiDraw, key_at
from omni_ray.models.cosyvoice3 import TEXT_MODEL
from omni_ray.models.cosyvoice3.recipe import CosyLmShape, RepetitionAwareSampling
from omni_ray.models.cosyvoice3.tags import ADDED_TOKENS
from omni_ray.payload import Array
from omni_ray.runtime.device import upload
from omni_ray.text.tokens import SafeTokenizer

CONTROL_CODES = 200  # they follow the speech codes
# The makers add these to the tokenizer in code, and then the tags. Their order sets their ids.
ADDED = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|endofprompt|>")


class CosySpeechLm(nn.Module):
    def __init__(self, config: dict[str, Any], shape: CosyLmShape) -> None:
        super().__init__()
        body = Qwen2Model(Qwen2Config.from_dict(config))
        self.llm = nn.ModuleDict({"model": nn.ModuleDict({"model": body})})
        codes, width = shape.speech_token_size + CONTROL_CODES, config["hidden_size"]
        self.speech_embedding = nn.Embedding(codes, width)
        self.llm_decoder = nn.Linear(width, codes, bias=False)

    @property
    def body(self) -> Any:
        return self.get_submodule("llm.model.model")

    def embed(self, rows: Sequence[int]) -> torch.Tensor:
        """Embed a mixed sequence, in which a text token is its id and a code is `~code`."""
        ids = upload(torch.tensor(rows), self.llm_decoder.weight.device)
        text, speech = self.body.embed_tokens(ids.clamp(0)), self.speech_embedding((~ids).clamp(0))
        return torch.where(ids[:, None] >= 0, text, speech)


def read_tokenizer(checkpoint: Checkpoint) -> tuple[SafeTokenizer, int]:
    """Load the text tokenizer, and the id of the token that ends the instructions."""
    for file in checkpoint.files & {f"{TEXT_MODEL}/{name}" for name in TOKENIZER_FILES}:
        checkpoint.path(file)
    folder = checkpoint.path(f"{TEXT_MODEL}/config.json").parent
    tokenizer = Qwen2Tokenizer.from_pretrained(folder).backend_tokenizer
    tokenizer.add_special_tokens([*ADDED, *ADDED_TOKENS])
    return SafeTokenizer(tokenizer), tokenizer.token_to_id(ADDED[-1])


def code_choice(
    recent: Sequence[int], banned: Array, ras: RepetitionAwareSampling, key: int
) -> MultiDraw:
    """Sample with top-k and top-p. If that repeats a recent code, resample from all the others."""
    window, biases = recent[-ras.win_size :], [Bias(banned)]
    likely = Draw(key, top_k=ras.top_k, top_p=ras.top_p, top_p_before_top_k=True, biases=biases)
    other = Draw(key_at(key, "resample", 0), biases=biases, unlike_previous=True)

    def pick(codes: Sequence[int]) -> int:
        return codes[0] if window.count(codes[0]) < ras.win_size * ras.tau_r else codes[1]

    return MultiDraw([likely, other], pick)
