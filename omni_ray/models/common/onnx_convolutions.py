"""Rewrites a vocoder's 1-D convolutions for ONNX Runtime's fastest CPU kernels."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto

from omni_ray.engines.onnx.graph import FUSED, int8_columns
from omni_ray.models.common.onnx_rewriter import GraphRewriter, attributes_of
from omni_ray.payload import Array

HEIGHT_AXIS, TIME_AXIS = 2, 3
END = np.iinfo(np.int64).max


class _Plane(NamedTuple):
    """A signal as `[1, channels, 1, time]`."""

    name: str
    channels: int
    is_convolved: bool = False  # it comes straight from a convolution


class BlockedConvolutions(GraphRewriter):
    """The same float32 sums, on the blocked kernels, which are only for 2-D convolutions.

    Converting to their layout and back costs a fifth of a narrow convolution. So what lies between
    two of them is put in a form that ONNX Runtime also keeps in that layout.
    """

    def __init__(self, model: ModelProto) -> None:
        super().__init__(model)
        self._planes: dict[str, _Plane] = {}  # by the signal's old name
        self._readers = Counter(name for node in model.graph.node for name in node.input)

    def _replace(self, node: NodeProto) -> str | None:
        sources = [self._planes[name] for name in node.input if name in self._planes]
        match node.op_type:
            case "Conv" if self._has_weights(node):
                plane = self._convolution(node)
            case "ConvTranspose" if self._has_weights(node) and _has_two_taps_a_phase(node):
                plane = self._upsampling(node)
            case "LeakyRelu" if sources:
                (plane,) = sources
                # It stays in the layout only as part of a convolution that nothing else reads.
                if not plane.is_convolved or self._readers[node.input[0]] > 1:
                    plane = self._through_identity(plane)
                result = self._op("LeakyRelu", plane.name, **attributes_of(node))
                plane = _Plane(result, plane.channels)
            case "Add" if len(sources) == 2:
                plane = _Plane(self._op("Add", *(it.name for it in sources)), sources[0].channels)
            case _:
                return None
        self._planes[node.output[0]] = plane
        return self._op("Squeeze", plane.name, self._constant([HEIGHT_AXIS]))

    def _convolution(self, node: NodeProto) -> _Plane:
        kernel, given = self._weight(node.input[1]), attributes_of(node)
        before, after = given.get("pads", (0, 0))
        result = self._op(
            "Conv",
            self._plane_of(node.input[0]),
            self._constant(kernel[:, :, None]),
            *node.input[2:],
            pads=[0, before, 0, after],
            strides=[1, *given.get("strides", [1])],
            dilations=[1, *given.get("dilations", [1])],
            group=given.get("group", 1),
        )
        return _Plane(result, len(kernel), is_convolved=True)

    def _upsampling(self, node: NodeProto) -> _Plane:
        """A polyphase filter: one plain convolution gives every phase, and they are interleaved."""
        kernel, given = self._weight(node.input[1]), attributes_of(node)
        (inputs, channels, _), (stride,), (trim, _) = kernel.shape, given["strides"], given["pads"]
        phases = kernel.reshape(inputs, channels, 2, stride)[:, :, ::-1].transpose(1, 3, 0, 2)
        weights: list[Array] = [phases.reshape(channels * stride, inputs, 1, 2)]
        weights += [np.repeat(self._weight(bias), stride) for bias in node.input[2:]]
        op, constant = self._op, self._constant
        x = op("Conv", self._plane_of(node.input[0]), *map(constant, weights), pads=[0, 1, 0, 1])
        x = op("Reshape", x, constant([1, channels, stride, -1]))
        x = op("Reshape", op("Transpose", x, perm=[0, 1, 3, 2]), constant([1, channels, 1, -1]))
        x = op("Slice", x, constant([trim]), constant([-trim or END]), constant([TIME_AXIS]))
        return self._through_identity(_Plane(x, channels))

    def _through_identity(self, plane: _Plane) -> _Plane:
        """A depthwise convolution that changes nothing, but whose result is in the layout."""
        ones = self._constant(np.ones((plane.channels, 1, 1, 1), np.float32))
        result = self._op("Conv", plane.name, ones, group=plane.channels)
        return _Plane(result, plane.channels, is_convolved=True)

    def _plane_of(self, signal: str) -> str:
        if plane := self._planes.get(signal):
            return plane.name
        return self._op("Unsqueeze", signal, self._constant([HEIGHT_AXIS]))


class Int8Convolutions(GraphRewriter):
    """Convolutions of several taps as int8 matrix products, with one scale for a whole signal.

    That is too coarse for audio itself, but not for a latent that a float32 decoder then reads.
    """

    def _replace(self, node: NodeProto) -> str | None:
        given = attributes_of(node)
        is_plain = given.get("group") == 1 and given.get("strides") == given.get("dilations") == [1]
        if node.op_type != "Conv" or not self._has_weights(node) or not is_plain:
            return None
        kernel = self._weight(node.input[1])
        if (taps := kernel.shape[2]) == 1:
            return None
        op, constant, (before, after) = self._op, self._constant, given["pads"]
        scale, zero = f"{node.output[0]}.scale", f"{node.output[0]}.zero"
        x = op("Transpose", node.input[0], perm=[0, 2, 1])
        x = op("DynamicQuantizeLinear", x, also=[scale, zero])
        x = op("Pad", x, constant([0, before, 0, 0, after, 0]), zero)
        bounds = ([[tap], [tap + 1 - taps or END], [1]] for tap in range(taps))
        windows = op("Concat", *(op("Slice", x, *map(constant, it)) for it in bounds), axis=2)
        matrix = kernel.transpose(0, 2, 1).reshape(len(kernel), -1)
        weights, scales, zeros = map(constant, int8_columns(matrix))
        parts = windows, weights, scale, scales, zero, zeros, *node.input[2:]
        return op("Transpose", op("MatMulIntegerToFloat", *parts, domain=FUSED), perm=[0, 2, 1])


def _has_two_taps_a_phase(node: NodeProto) -> bool:
    given = attributes_of(node)
    before, after = given.get("pads", (0, None))
    is_plain = given.get("group", 1) == 1 and given.get("dilations", [1]) == [1]
    is_even = before == after and not any(given.get("output_padding", ()))
    return is_plain and is_even and given.get("kernel_shape") == [2 * given.get("strides", [0])[0]]
