"""Splits a Piper voice, which is one VITS graph, into four ONNX models.

Exports name their tensors differently, so each cut is found by structure:

    ids ─▶ prior ─▶ mean, log_std, durations ┄▶ latent ─▶ flow ─▶ coarse ─▶ fine ─▶ audio

The talker runs the prior and the dotted step, which is ours: it repeats each phoneme for its
duration and adds seeded noise. The vocoder runs the rest. Coarse and fine are the HiFi-GAN: its
first upsampling needs most of its context, and the rest most of its time.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

import onnx
from onnx import NodeProto, TensorProto

from omni_ray.errors import ConfigError
from omni_ray.models.common.onnx_parts import extract_part
from omni_ray.models.common.onnx_rewriter import GraphRewriter, serialised

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


class VoiceGraph:
    """Finds the cuts in a voice's graph, and gives each part as a serialised model."""

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._model = onnx.load(path, load_external_data=False)
        self._nodes = list(self._model.graph.node)
        self._producers = {output: node for node in self._nodes for output in node.output}
        self._inputs = {value.name for value in self._model.graph.input}
        draws = [node for node in self._nodes if node.op_type == "RandomNormalLike"]
        if len(draws) != 2:
            raise self._unsupported("two random draws")
        self._duration_noise, latent_noise = (draw.output[0] for draw in draws)
        self._latent = self._first("Add", self._downstream(latent_noise)).output[0]
        # The draw is shaped like the mean, which is the alignment times one half of a Split.
        aligned = self._first("MatMul", self._upstream(draws[1].input[0]))
        self._prior = self._first("Split", self._upstream(aligned.input[1])).output
        self._durations = self._first("Ceil", iter(self._nodes)).output[0]
        decoding = list(self._downstream(self._latent))
        upsampling = self._first("ConvTranspose", iter(decoding))
        on_path = {node.output[0] for node in decoding}
        earlier = (n for n in self._upstream(upsampling.input[0]) if n.output[0] in on_path)
        self._flow_output, kernel, *_ = self._first("Conv", earlier).input
        self.channels: int = {t.name: t for t in self._model.graph.initializer}[kernel].dims[1]
        second = self._first("ConvTranspose", self._downstream(upsampling.output[0]))
        self._upsampled = second.input[0]
        self._audio = self._model.graph.output[0].name
        self._mask = self._find_mask(decoding)

    @property
    def has_speakers(self) -> bool:
        return "sid" in self._inputs

    def prior(self) -> bytes:
        inputs = {"input": INT64, "input_lengths": INT64, "scales": FLOAT}
        outputs = {"mean": self._prior[0], "log_std": self._prior[1], "durations": self._durations}
        return self._extract(inputs, {"noise": self._duration_noise}, outputs)

    def flow(self, rewriter: type[GraphRewriter] | None = None) -> bytes:
        cuts = {"x": self._latent, "mask": self._mask}
        return self._extract({}, cuts, {"y": self._flow_output}, rewriter)

    def coarse(self, rewriter: type[GraphRewriter] | None = None) -> bytes:
        return self._extract({}, {"x": self._flow_output}, {"y": self._upsampled}, rewriter)

    def fine(self, rewriter: type[GraphRewriter] | None = None) -> bytes:
        return self._extract({}, {"x": self._upsampled}, {"y": self._audio}, rewriter)

    def contexts(self) -> list[int]:
        """The receptive fields of flow, coarse and fine, in latent frames on each side."""
        reach = self._receptive_fields()
        cuts = (self._latent, self._flow_output, self._upsampled, self._audio)
        return [math.ceil(reach[end] - reach[start]) for start, end in pairwise(cuts)]

    def _find_mask(self, decoding: list[NodeProto]) -> str:
        """The only thing beside the latent that the decoder takes from the text."""
        from_text = {output for node in self._downstream("input") for output in node.output}
        produced = {output for node in decoding for output in node.output} | {self._latent}
        crossing = {name for node in decoding for name in node.input} & from_text - produced
        if len(crossing) != 1:
            raise self._unsupported("one mask")
        return str(crossing.pop())

    def _receptive_fields(self) -> dict[str, float]:
        """How many frames of the latent, on each side, each later tensor depends on."""
        source = self._latent
        reach, rate = {source: 0.0}, {source: 1}
        for node in self._downstream(source):
            node_reach = max(reach.get(name, 0) for name in node.input)
            node_rate = max(rate.get(name, 1) for name in node.input)
            sizes = {a.name: a.ints[0] for a in node.attribute if a.ints}
            if node.op_type in ("Conv", "ConvTranspose"):
                node_rate *= sizes.get("strides", 1) if node.op_type == "ConvTranspose" else 1
                width = (sizes["kernel_shape"] - 1) * sizes.get("dilations", 1)
                node_reach += width / 2 / node_rate
            reach.update(dict.fromkeys(node.output, node_reach))
            rate.update(dict.fromkeys(node.output, node_rate))
        return reach

    def _extract(
        self,
        kept: Mapping[str, int],
        cuts: Mapping[str, str],
        outputs: Mapping[str, str],
        rewriter: type[GraphRewriter] | None = None,
    ) -> bytes:
        inputs = {**kept, "sid": INT64} if self.has_speakers else kept
        part = extract_part(self._model, inputs, cuts, outputs)
        return serialised(part, rewriter)

    def _downstream(self, tensor: str) -> Iterator[NodeProto]:
        """The nodes that depend on a tensor, in running order."""
        reached = {tensor}
        for node in self._nodes:
            if reached.intersection(node.input):
                reached.update(node.output)
                yield node

    def _upstream(self, tensor: str) -> Iterator[NodeProto]:
        """The nodes that a tensor depends on, nearest first."""
        queue, seen = deque([tensor]), set()
        while queue:
            if (name := queue.popleft()) in self._producers and name not in seen:
                seen.add(name)
                queue += self._producers[name].input
                yield self._producers[name]

    def _first(self, kind: str, nodes: Iterator[NodeProto]) -> NodeProto:
        for node in nodes:
            if node.op_type == kind:
                return node
        raise self._unsupported(f"a {kind} node")

    def _unsupported(self, missing: str) -> ConfigError:
        return ConfigError(
            f"{self._name} is not a VITS graph as Piper exports it: expected {missing}"
        )
