"""Loads one half of a Whisper checkpoint into CTranslate2.

CTranslate2 opens only whole models, so the other half is a tiny placeholder.
"""

import tempfile
from collections.abc import Sequence
from typing import Any

import ctranslate2
import numpy as np
from ctranslate2.specs import WhisperSpec

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.weights import Weights
from omni_ray.payload import Array

PLACEHOLDER_TOKENS = ["<|endoftext|>", "<|startoftranscript|>", "<|nospeech|>", "<|notimestamps|>"]


def load_encoder(checkpoint: Checkpoint, precision: str, threads: int) -> Any:
    config, half = checkpoint.json("config.json"), _Half(checkpoint, "encoder")
    spec = WhisperSpec(config["encoder_layers"], config["encoder_attention_heads"], 1, 1)
    half.affine(spec.encoder.conv1, "conv1")
    half.affine(spec.encoder.conv2, "conv2")
    half.body(spec.encoder)
    blank = _Blank()
    spec.decoder.embeddings.weight = np.ones((len(PLACEHOLDER_TOKENS), 8), np.float32)
    spec.decoder.projection.weight = spec.decoder.embeddings.weight
    blank.body(spec.decoder, attends=True)
    spec.register_vocabulary(PLACEHOLDER_TOKENS)
    return _open(spec, precision, threads)


def load_decoder(
    checkpoint: Checkpoint, vocabulary: Sequence[str], precision: str, threads: int
) -> Any:
    config, half = checkpoint.json("config.json"), _Half(checkpoint, "decoder")
    layers, heads = config["decoder_layers"], config["decoder_attention_heads"]
    spec = WhisperSpec(1, 1, layers, heads)
    spec.decoder.embeddings.weight = half.tensor("embed_tokens.weight")
    spec.decoder.projection.weight = spec.decoder.embeddings.weight
    half.body(spec.decoder, attends=True)
    _Blank().body(spec.encoder)
    # These two shapes are how CTranslate2 tells encoded input from a spectrogram.
    spec.encoder.conv1.weight = np.ones((8, config["num_mel_bins"], 3), np.float32)
    spec.encoder.conv2.weight = np.ones((8, 8, 3), np.float32)
    spec.encoder.layer_norm.gamma = np.ones(config["d_model"], np.float32)
    spec.register_vocabulary(list(vocabulary))
    generation = config | checkpoint.optional_json("generation_config.json")
    late_heads = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
    spec.config.alignment_heads = generation.get("alignment_heads") or late_heads
    spec.config.suppress_ids = generation.get("suppress_tokens") or []
    spec.config.suppress_ids_begin = generation.get("begin_suppress_tokens") or []
    first = vocabulary.index("<|startoftranscript|>") + 1
    spec.config.lang_ids = list(range(first, vocabulary.index("<|translate|>")))
    return _open(spec, precision, threads)


def _open(spec: WhisperSpec, precision: str, threads: int) -> Any:
    spec.validate()
    spec.optimize(precision)
    with tempfile.TemporaryDirectory(prefix="omni-ray-") as folder:
        spec.save(folder)
        return ctranslate2.models.Whisper(folder, compute_type=precision, intra_threads=threads)


class _Half:
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        self._weights = Weights(checkpoint)
        self._prefix = f"model.{name}."

    def tensor(self, name: str) -> Array:
        return self._weights[self._prefix + name]

    def body(self, spec: Any, attends: bool = False) -> None:
        spec.position_encodings.encodings = self.tensor("embed_positions.weight")
        self.norm(spec.layer_norm, "layer_norm")
        for number, layer in enumerate(spec.layer):
            name = f"layers.{number}"
            self.attention(layer.self_attention, f"{name}.self_attn", ["qkv"])
            if attends:
                self.attention(layer.attention, f"{name}.encoder_attn", ["q", "kv"])
            self.affine(layer.ffn.linear_0, f"{name}.fc1")
            self.affine(layer.ffn.linear_1, f"{name}.fc2")
            self.norm(layer.ffn.layer_norm, f"{name}.final_layer_norm")

    def attention(self, spec: Any, name: str, groups: list[str]) -> None:
        for linear, group in zip(spec.linear[:-1], groups, strict=True):
            weights = [self.tensor(f"{name}.{part}_proj.weight") for part in group]
            no_bias = np.zeros(len(weights[0]), np.float32)  # keys have none
            biases = [no_bias if p == "k" else self.tensor(f"{name}.{p}_proj.bias") for p in group]
            linear.weight, linear.bias = np.concatenate(weights), np.concatenate(biases)
        self.affine(spec.linear[-1], f"{name}.out_proj")
        self.norm(spec.layer_norm, f"{name}_layer_norm")

    def affine(self, spec: Any, name: str) -> None:
        spec.weight, spec.bias = self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias")

    def norm(self, spec: Any, name: str) -> None:
        spec.gamma, spec.beta = self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias")


class _Blank(_Half):
    """The half that this stage never runs."""

    def __init__(self) -> None:
        pass

    def tensor(self, name: str) -> Array:
        vector = name.endswith("bias") or "layer_norm" in name
        return np.ones(8 if vector else (8, 8), np.float32)
