"""Qwen's tokenizer, with the real control tokens and a vocabulary of single bytes."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers.pre_tokenizers import ByteLevel
from transformers import Qwen2Tokenizer

from benchmarks.gpu_check.checkpoints import Size

# After the ordinary vocabulary, at the places that the real tokenizers have them.
CONTROLS = {
    0: "<|endoftext|>",
    1: "<|im_start|>",
    2: "<|im_end|>",
    9: "<|vision_start|>",
    10: "<|vision_end|>",
    12: "<|image_pad|>",
    13: "<|video_pad|>",
    26: "<|audio_start|>",
    27: "<|audio_end|>",
    28: "<tts_pad>",
    29: "<tts_text_bos>",
    30: "<tts_text_eod>",
}
ORDINARY: dict[Size, int] = {"full": 151_643, "tiny": 0}  # tokens; 0 is as few as can be
TINY_VOCABULARY = 384


def write_vocabulary(folder: Path, size: int = 0) -> int:
    """Bytes and three words, filled up to `size`. Returns how many tokens that is."""
    words = ("user", "assistant", "system")
    merges = [(word[:n], word[n]) for word in words for n in range(1, len(word))]
    pieces = [*sorted(ByteLevel.alphabet()), *(a + b for a, b in merges)]
    pieces += [f"<{n}>" for n in range(len(pieces), size)]
    (folder / "vocab.json").write_text(json.dumps({piece: n for n, piece in enumerate(pieces)}))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges))
    return len(pieces)


def write_tokenizer(folder: Path, controls: Mapping[int, str], size: int = 0) -> Any:
    """As the makers ship it: vocab.json and merges.txt, with no tokenizer.json."""
    ordinary = write_vocabulary(folder, size)
    names = [{**CONTROLS, **controls}.get(n, f"<|unused_{n}|>") for n in range(62)]
    added = {
        ordinary + n: {"content": name, "special": name != "<asr_text>", "normalized": False}
        for n, name in enumerate(names)
    }
    roles = {f"{kind}_token": f"<|{kind}_pad|>" for kind in ("audio", "image", "video")}
    for kind in ("audio", "vision"):
        roles |= {f"{kind}_bos_token": f"<|{kind}_start|>", f"{kind}_eos_token": f"<|{kind}_end|>"}
    settings = {
        "tokenizer_class": "Qwen2Tokenizer",
        "added_tokens_decoder": added,
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "unk_token": None,
        "extra_special_tokens": roles,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return Qwen2Tokenizer.from_pretrained(folder)
