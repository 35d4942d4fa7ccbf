"""The base of passes that replace some of an ONNX model's nodes with faster ones."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from omni_ray.engines.onnx.graph import FUSED
from omni_ray.models.common.onnx_parts import needed_for
from omni_ray.payload import Array


class GraphRewriter(ABC):
    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self._tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        self._nodes: list[NodeProto] = []
        self._names = (f"{type(self).__name__}.{number}" for number in count())

    def rewritten(self) -> ModelProto:
        """The new model, without the nodes and weights that it no longer needs."""
        old = self._model.graph
        for node in old.node:
            if result := self._replace(node):
                self._nodes.append(helper.make_node("Identity", [result], node.output))
            else:
                self._nodes.append(node)
        nodes, needed = needed_for([output.name for output in old.output], self._nodes)
        tensors = [tensor for name, tensor in self._tensors.items() if name in needed]
        graph = helper.make_graph(nodes, old.name, old.input, old.output, tensors)
        versions = {FUSED: 1} | {opset.domain: opset.version for opset in self._model.opset_import}
        opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=self._model.ir_version)

    @abstractmethod
    def _replace(self, node: NodeProto) -> str | None:
        """Add nodes that compute this one's output, and return their result. None keeps it."""

    def _op(self, kind: str, *inputs: str, also: Sequence[str] = (), **attributes: Any) -> str:
        output = next(self._names)
        self._nodes.append(helper.make_node(kind, inputs, [output, *also], **attributes))
        return output

    def _constant(self, values: Array | Sequence[int]) -> str:
        name = next(self._names)
        self._tensors[name] = numpy_helper.from_array(np.asarray(values), name)
        return name

    def _weight(self, name: str) -> Array:
        return numpy_helper.to_array(self._tensors[name])

    def _has_weights(self, node: NodeProto) -> bool:
        """Whether all its inputs but the first are stored in the model."""
        return all(name in self._tensors for name in node.input[1:])


def serialised(model: ModelProto, rewriter: type[GraphRewriter] | None = None) -> bytes:
    return bytes((rewriter(model).rewritten() if rewriter else model).SerializeToString())


def attributes_of(node: NodeProto) -> dict[str, Any]:
    return {it.name: helper.get_attribute_value(it) for it in node.attribute}
