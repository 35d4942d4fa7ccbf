"""Splits Kokoro's graph into five ONNX models: two from `/encoder` and three from `/decoder`.

    talker    ids ─▶ text ─▶ durations, hidden states, features ┄▶ prosody ─▶ pitch, energy
    vocoder   features, pitch, energy ─▶ decoder ─▶ latent, source
              source ─▶ STFT ─▶ harmonics;  latent, harmonics ─▶ generator ─▶ audio

The dotted step is ours: it repeats each token for its duration. The generator, an iSTFTNet, takes
nine tenths of the time. The graph has no random operators, so the audio needs no seed.
"""

from collections.abc import Mapping
from pathlib import Path

import onnx
from onnx import ModelProto, TensorProto

from omni_ray.errors import ConfigError
from omni_ray.models.common.onnx_parts import extract_part
from omni_ray.models.common.onnx_rewriter import GraphRewriter, serialised

STYLE = {"style": TensorProto.FLOAT}
# The tensors at the cuts, as the hub's export names them.
TEXT_OUTPUTS = {
    "durations": "/encoder/Clip_output_0",
    "hidden": "/encoder/predictor/text_encoder/Concat_4_output_0",
    "features": "/encoder/text_encoder/Transpose_2_output_0",
}
PROSODY_INPUTS = {"hidden": "/encoder/MatMul_output_0"}
CURVES = {"pitch": "/encoder/Reshape_output_0", "energy": "/encoder/Reshape_1_output_0"}
DECODER_INPUTS = {"features": "/encoder/MatMul_1_output_0", **CURVES}
LATENT = {"latent": "/decoder/decoder/decode.3/Div_4_output_0"}
SOURCE = {"source": "/decoder/decoder/generator/Reshape_3_output_0"}  # padded for the STFT
HARMONICS = {"harmonics": "/decoder/decoder/generator/Concat_3_output_0"}


class KokoroGraph:
    """Gives each part as a serialised model, with only its own weights."""

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._model = onnx.load(path, load_external_data=False)

    def text(self) -> bytes:
        inputs = {"input_ids": TensorProto.INT64, **STYLE, "speed": TensorProto.FLOAT}
        return serialised(self._part(inputs, {}, TEXT_OUTPUTS))

    def prosody(self) -> bytes:
        return serialised(self._part(STYLE, PROSODY_INPUTS, CURVES))

    def decoder(self) -> bytes:
        return serialised(self._part(STYLE, DECODER_INPUTS, LATENT | SOURCE))

    def stft(self) -> bytes:
        return serialised(self._part({}, SOURCE, HARMONICS))

    def generator(self, rewriter: type[GraphRewriter] | None = None) -> bytes:
        part = self._part(STYLE, LATENT | HARMONICS, {"audio": self._model.graph.output[0].name})
        return serialised(part, rewriter)

    def _part(
        self, kept: Mapping[str, int], cuts: Mapping[str, str], outputs: Mapping[str, str]
    ) -> ModelProto:
        tensors = {output for node in self._model.graph.node for output in node.output}
        if missing := sorted({*cuts.values(), *outputs.values()} - tensors):
            raise ConfigError(
                f"{self._name} is not Kokoro as onnx-community exports it: it has no {missing[0]}"
            )
        return extract_part(self._model, kept, cuts, outputs)
