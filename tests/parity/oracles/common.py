"""What the oracles share. Nothing here, or beside it, imports omni_ray."""

import pickle
import sys
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from unittest.mock import MagicMock

import torch


def bare(*packages):
    """Makes their modules importable without running an `__init__` that wants CUDA or vLLM."""
    for name in packages:
        sys.modules[name] = module_from_spec(find_spec(name))
        if parent := sys.modules.get(name.rpartition(".")[0]):
            setattr(parent, name.rpartition(".")[2], sys.modules[name])


def absent(*modules):
    """These are imported, and never used for a result."""
    for name in modules:
        sys.modules[name] = MagicMock(__spec__=MagicMock(), __path__=[])


def load(module, path, prefix=""):
    stored = torch.load(path, weights_only=True)
    module.load_state_dict({n.removeprefix(prefix): t for n, t in stored.items()}, strict=True)
    return module.eval()


def shapes(module):
    return {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}


def answer(functions):
    file = Path(sys.argv[1])
    name, arguments = pickle.loads(file.read_bytes())
    with torch.no_grad():
        file.write_bytes(pickle.dumps(functions[name](**arguments)))
