"""The rewritten convolutions against ONNX Runtime's own 1-D ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from omni_ray.engines.onnx import graph
from omni_ray.models.common.onnx_convolutions import BlockedConvolutions, Int8Convolutions
from omni_ray.runtime.onnx_session import open_session


def model_of(nodes, **shapes):
    random = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(random.normal(0, 0.2, shape).astype("f4"), name)
        for name, shape in shapes.items()
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    body = helper.make_graph(nodes, "test", [x], [y], weights)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 15)], ir_version=8)


def run(model, channels, frames):
    x = np.random.default_rng(1).normal(size=(1, channels, frames)).astype("f4")
    return open_session(model.SerializeToString(), 1).run(None, {"x": x})[0]


def kinds(model):
    return {node.op_type for node in model.graph.node}


@settings(max_examples=40, deadline=None)
@given(
    channels=st.sampled_from([1, 6, 16, 32]),
    frames=st.integers(3, 20),
    stride=st.sampled_from([2, 3, 8]),
    taps_a_phase=st.sampled_from([2, 3]),
    trim=st.integers(0, 2),
    dilation=st.integers(1, 3),
    bias=st.sampled_from([[], ["bias"]]),
)
def test_a_residual_block_is_unchanged(
    channels, frames, stride, taps_a_phase, trim, dilation, bias
):
    size, node = stride * taps_a_phase, helper.make_node
    upsampling = {"strides": [stride], "pads": [trim, trim], "kernel_shape": [size]}
    nodes = [
        node("ConvTranspose", ["x", "up", *bias], ["wide"], **upsampling),
        node("LeakyRelu", ["wide"], ["bent"], alpha=0.1),
        node("Conv", ["bent", "mix", *bias], ["a"], dilations=[dilation], pads=[2 * dilation, 0]),
        node("LeakyRelu", ["a"], ["b"], alpha=0.3),
        node("Add", ["b", "wide"], ["sum"]),
        node("LeakyRelu", ["sum"], ["c"]),
        node("Tanh", ["c"], ["y"]),
    ]
    model = model_of(nodes, up=(16, channels, size), mix=(channels, channels, 3), bias=(channels,))
    blocked = BlockedConvolutions(model).rewritten()
    assert ("ConvTranspose" in kinds(blocked)) == (taps_a_phase != 2)
    np.testing.assert_allclose(run(blocked, 16, frames), run(model, 16, frames), atol=1e-4)


@pytest.mark.parametrize("has_vnni", [False, True])
@pytest.mark.parametrize(("taps", "pads"), [(5, [2, 2]), (2, [1, 0]), (3, [0, 0])])
def test_int8_is_within_two_percent(monkeypatch, has_vnni, taps, pads):
    is_signed = has_vnni and graph.signed_is_exact()
    monkeypatch.setattr(graph, "signed_is_exact", lambda: is_signed)
    given = {"pads": pads, "group": 1, "strides": [1], "dilations": [1]}
    node = helper.make_node("Conv", ["x", "kernel", "bias"], ["y"], **given)
    model = model_of([node], kernel=(48, 24, taps), bias=(48,))
    int8 = Int8Convolutions(model).rewritten()
    assert "Conv" not in kinds(int8)
    exact = run(model, 24, 50)
    assert np.linalg.norm(run(int8, 24, 50) - exact) < 0.02 * np.linalg.norm(exact)
