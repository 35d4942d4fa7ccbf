import pytest
import torch
from safetensors.torch import save_file

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError
from omni_ray.runtime.device import Placement
from omni_ray.weights.modules import load_module
from omni_ray.weights.pickles import load_tensors

CPU = Placement(torch.device("cpu"), torch.float32)
TENSORS = {"layer.weight": torch.arange(6.0).view(3, 2), "layer.bias": torch.ones(3)}


def build():
    return torch.nn.ModuleDict({"layer": torch.nn.Linear(2, 3)})


def from_safetensors(folder, tensors, unused=(), prefix=""):
    save_file(tensors, folder / "model.safetensors")
    return load_module(build, Checkpoint.locate(str(folder)), {"": prefix}, CPU, unused)


def from_pickle(folder, tensors, unused=()):
    return load_tensors(build, tensors, "model.pt", CPU, unused)


@pytest.mark.parametrize("load", [from_safetensors, from_pickle])
@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"layer.weight": torch.ones(3, 2)}, "lacks the tensor layer.bias$"),
        (TENSORS | {"layer.extra": torch.ones(1)}, "has no place for: layer.extra$"),
        (TENSORS | {"layer.bias": torch.ones(1)}, r"bias is \[1\], and its config says \[3\]$"),
    ],
)
def test_every_source_is_checked_alike(tmp_path, load, tensors, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, tensors)


@pytest.mark.parametrize("load", [from_safetensors, from_pickle])
def test_a_tensor_that_is_listed_as_unused_is_ignored(tmp_path, load):
    module = load(tmp_path, TENSORS | {"layer.inv_freq": torch.ones(1)}, (".inv_freq",))
    assert torch.equal(module.layer.weight, TENSORS["layer.weight"])


def test_only_tensors_under_the_modules_own_prefixes_are_unexpected(tmp_path):
    other = {"other.weight": torch.ones(1)}
    from_safetensors(tmp_path, TENSORS | other)
    prefixed = {f"tts.{name}": tensor for name, tensor in TENSORS.items()} | other
    from_safetensors(tmp_path, prefixed, prefix="tts.")
    prefixed["tts.extra"] = torch.ones(1)
    from_safetensors(tmp_path, prefixed, None, "tts.")
    with pytest.raises(ConfigError, match=r"has no place for: tts\.extra$"):
        from_safetensors(tmp_path, prefixed, prefix="tts.")
