"""Cuts a part out of an ONNX graph, so that each stage loads only its own weights."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from onnx import ModelProto, NodeProto, TensorProto, helper


def needed_for(
    outputs: Iterable[str], nodes: Sequence[NodeProto], given: Collection[str] = ()
) -> tuple[list[NodeProto], set[str]]:
    """The nodes that compute `outputs` from what is `given`, in order, and the tensors in use."""
    tensors, used = set(outputs), []
    for node in reversed(nodes):
        if tensors.intersection(node.output).difference(given):
            tensors.update(node.input)
            used.append(node)
    return used[::-1], tensors


def extract_part(
    model: ModelProto, kept: Mapping[str, int], cuts: Mapping[str, str], outputs: Mapping[str, str]
) -> ModelProto:
    """The nodes and weights that compute `outputs` from `kept` and `cuts`.

    `kept` has the model's own inputs, with their types. `cuts` and `outputs` give float tensors new
    names, which become `cut.NAME` and `out.NAME`. `onnx.utils.Extractor` would need each one's
    shape, which exports leave out.
    """
    nodes, needed = needed_for(outputs.values(), model.graph.node, given=cuts.values())
    types = {**kept, **{f"cut.{name}": TensorProto.FLOAT for name in cuts}}
    graph = helper.make_graph(
        [
            *(helper.make_node("Identity", [f"cut.{new}"], [old]) for new, old in cuts.items()),
            *nodes,
            *(helper.make_node("Identity", [old], [f"out.{new}"]) for new, old in outputs.items()),
        ],
        model.graph.name,
        [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()],
        [helper.make_tensor_value_info(f"out.{name}", TensorProto.FLOAT, None) for name in outputs],
        [tensor for tensor in model.graph.initializer if tensor.name in needed],
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
