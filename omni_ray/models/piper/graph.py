"""Cuts a Piper voice, which is one VITS graph, into four.

Exports name their tensors differently, so each cut is found by structure:

    ids ─▶ prior ─▶ mean, log_spread, lengths ┄▶ latent ─▶ flow ─▶ coarse ─▶ fine ─▶ audio

The dotted step is ours. It repeats each phoneme for its length and adds seeded noise. The last
two are the HiFi-GAN: its first upsampling needs most of its context, and the rest most of its time.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

import onnx
from onnx import NodeProto, TensorProto, helper

from omni_ray.errors import ConfigError

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


class VoiceGraph:
    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._model = onnx.load(path, load_external_data=False)
        self._nodes = list(self._model.graph.node)
        self._maker = {output: node for node in self._nodes for output in node.output}
        self._inputs = {value.name for value in self._model.graph.input}
        draws = [node for node in self._nodes if node.op_type == "RandomNormalLike"]
        if len(draws) != 2:
            raise self._unfamiliar("two random draws")
        self._length_noise, latent_noise = (draw.output[0] for draw in draws)
        self._latent = self._first("Add", self._after(latent_noise)).output[0]
        # The draw is shaped like the mean, which is the alignment times one half of a Split.
        spread_out = self._first("MatMul", self._before(draws[1].input[0]))
        self._prior = self._first("Split", self._before(spread_out.input[1])).output
        self._lengths = self._first("Ceil", iter(self._nodes)).output[0]
        decoding = list(self._after(self._latent))
        upsampling = self._first("ConvTranspose", iter(decoding))
        on_path = {node.output[0] for node in decoding}
        earlier = (node for node in self._before(upsampling.input[0]) if node.output[0] in on_path)
        self._flowed, kernel, *_ = self._first("Conv", earlier).input
        self.channels: int = {t.name: t for t in self._model.graph.initializer}[kernel].dims[1]
        second = self._first("ConvTranspose", self._after(upsampling.output[0]))
        self._upsampled = second.input[0]
        self._audio = self._model.graph.output[0].name
        self._mask = self._find_mask(decoding)

    @property
    def has_speakers(self) -> bool:
        return "sid" in self._inputs

    def prior(self) -> bytes:
        inputs = {"input": INT64, "input_lengths": INT64, "scales": FLOAT}
        outputs = {"mean": self._prior[0], "log_spread": self._prior[1], "lengths": self._lengths}
        return self._extract(inputs, {"noise": self._length_noise}, outputs)

    def flow(self) -> bytes:
        return self._extract({}, {"x": self._latent, "mask": self._mask}, {"y": self._flowed})

    def coarse(self) -> bytes:
        return self._extract({}, {"x": self._flowed}, {"y": self._upsampled})

    def fine(self) -> bytes:
        return self._extract({}, {"x": self._upsampled}, {"y": self._audio})

    def contexts(self) -> list[int]:
        """The frames on each side that can reach one frame, in each of the last three parts."""
        reach = self._reach()
        cuts = (self._latent, self._flowed, self._upsampled, self._audio)
        return [math.ceil(reach[end] - reach[start]) for start, end in pairwise(cuts)]

    def _find_mask(self, decoding: list[NodeProto]) -> str:
        """The only thing beside the latent that the decoder takes from the text."""
        from_text = {output for node in self._after("input") for output in node.output}
        made = {output for node in decoding for output in node.output} | {self._latent}
        crossing = {name for node in decoding for name in node.input} & from_text - made
        if len(crossing) != 1:
            raise self._unfamiliar("one mask")
        return str(crossing.pop())

    def _reach(self) -> dict[str, float]:
        """How many frames of the latent, on each side, each later tensor depends on."""
        source = self._latent
        reach, rate = {source: 0.0}, {source: 1}
        for node in self._after(source):
            fed = [name for name in node.input if name in reach]
            far, fine = max(reach[name] for name in fed), max(rate[name] for name in fed)
            sizes = {a.name: a.ints[0] for a in node.attribute if a.ints}
            if node.op_type in ("Conv", "ConvTranspose"):
                fine *= sizes.get("strides", 1) if node.op_type == "ConvTranspose" else 1
                far += (sizes["kernel_shape"] - 1) * sizes.get("dilations", 1) / 2 / fine
            reach.update(dict.fromkeys(node.output, far))
            rate.update(dict.fromkeys(node.output, fine))
        return reach

    def _extract(
        self, kept: Mapping[str, int], cuts: Mapping[str, str], outputs: Mapping[str, str]
    ) -> bytes:
        """A model whose inputs are `kept` and `cuts`. Both mappings give tensors new names."""
        needed, nodes = set(outputs.values()), []
        for node in reversed(self._nodes):
            if needed.intersection(node.output).difference(cuts.values()):
                needed.update(node.input)
                nodes.append(node)
        types = {**kept, **{f"cut.{name}": FLOAT for name in cuts}}
        if self.has_speakers:
            types["sid"] = INT64
        graph = helper.make_graph(
            [
                *(helper.make_node("Identity", [f"cut.{new}"], [old]) for new, old in cuts.items()),
                *reversed(nodes),
                *(helper.make_node("Identity", [old], [f"out.{n}"]) for n, old in outputs.items()),
            ],
            self._name,
            [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()],
            [helper.make_tensor_value_info(f"out.{name}", FLOAT, None) for name in outputs],
            [tensor for tensor in self._model.graph.initializer if tensor.name in needed],
        )
        versions = {"opset_imports": self._model.opset_import, "ir_version": self._model.ir_version}
        serialised: bytes = helper.make_model(graph, **versions).SerializeToString()
        return serialised

    def _after(self, tensor: str) -> Iterator[NodeProto]:
        """The nodes that depend on a tensor, in running order."""
        reached = {tensor}
        for node in self._nodes:
            if reached.intersection(node.input):
                reached.update(node.output)
                yield node

    def _before(self, tensor: str) -> Iterator[NodeProto]:
        """The nodes that a tensor depends on, nearest first."""
        waiting, seen = deque([tensor]), set()
        while waiting:
            if (name := waiting.popleft()) in self._maker and name not in seen:
                seen.add(name)
                waiting += self._maker[name].input
                yield self._maker[name]

    def _first(self, kind: str, nodes: Iterator[NodeProto]) -> NodeProto:
        for node in nodes:
            if node.op_type == kind:
                return node
        raise self._unfamiliar(f"a {kind} node")

    def _unfamiliar(self, missing: str) -> ConfigError:
        return ConfigError(
            f"{self._name} is not a VITS graph as Piper exports it: expected {missing}"
        )
