"""The pretend device itself: it must refuse and count what CUDA does."""

import pytest
import torch

from omni_ray.runtime.device import as_array, upload
from omni_ray.runtime.graphs import GraphedStep
from tests.device.pretend import DEVICE, blocking_copies


@pytest.fixture(params=[torch.no_grad, torch.inference_mode], autouse=True)
def _mode(request):
    with request.param():  # operators reach a tensor subclass differently in each
        yield


def numbers():
    return torch.arange(64.0, device=DEVICE)


def put(x, index):
    x[index] = 1


MIXED = {
    "add": lambda x: x + torch.ones(64),
    "matmul": lambda x: torch.ones(2, 64) @ x,
    "cat": lambda x: torch.cat([x, torch.ones(1)]),
    "embedding": lambda x: torch.nn.functional.embedding(torch.tensor([1]), x[:, None]),
    "indexing the host": lambda x: torch.ones(64)[x.long()],
}
BLOCKING = {
    "cpu": lambda x: x.cpu(),
    "as_array": as_array,
    "item": lambda x: x[0].item(),
    "tolist": lambda x: x.tolist(),
    "truth": lambda x: bool(x.any()),
    "nonzero": lambda x: x.nonzero(),
    "where": lambda x: torch.where(x > 1),
    "mask": lambda x: x[x > 1],
    "list index": lambda x: x[[1, 2]],
    "scalar at indices": lambda x: put(x, x[:2].long()),
    "repeats": lambda x: x.repeat_interleave(x.long()),
    "upload": lambda x: torch.ones(2).to(DEVICE),
    "tensor": lambda x: torch.tensor([1, 2], device=DEVICE),
}


@pytest.mark.parametrize("name", MIXED)
def test_it_refuses_mixed_devices(name):
    with pytest.raises(RuntimeError, match="same device"):
        MIXED[name](numbers())


def test_it_refuses_numpy():
    with pytest.raises(TypeError, match="cpu"):
        numbers().numpy()


@pytest.mark.parametrize("name", BLOCKING)
def test_a_blocking_copy_is_counted_once_and_cannot_be_captured(name):
    with blocking_copies() as copies:
        BLOCKING[name](numbers())
    assert len(copies) == 1, copies
    with pytest.raises(RuntimeError, match="while a graph is captured"):
        GraphedStep(BLOCKING[name], DEVICE).capture(numbers())


def test_work_on_the_device_and_our_uploads_do_not_block():
    with blocking_copies() as copies:
        x = numbers() * torch.tensor(2) + upload(torch.ones(64), DEVICE)
        put(x, x > 4)
        put(x, slice(1))
    assert (copies, x[:4].tolist()) == ([], [1, 3, 1, 1])


def test_a_graph_sees_new_tensor_values_but_not_new_python_values():
    state = {"scale": 2, "offset": torch.zeros(64, device=DEVICE)}
    step = GraphedStep(lambda x: ((x * state["scale"]).add_(state["offset"])[:3],), DEVICE)
    step.capture(torch.zeros(64, device=DEVICE))
    state["scale"] = 5
    state["offset"] += 1
    assert step(numbers())[0].tolist() == [1, 3, 5]
    state["offset"] = state["offset"] + 1
    with pytest.raises(RuntimeError, match="freed"):
        step(numbers())
