"""Runs a function of `oracles/` in the oracles' own environment."""

import os
import pickle
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

PYTHON = Path(__file__).parents[2] / ".venv-parity/bin/python"


def ask(function, **arguments):
    script, name = function.split(".")
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "exchange")).write_bytes(pickle.dumps((name, arguments)))
        command = [PYTHON, Path(__file__).parent / f"oracles/{script}.py", file]
        env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_MODULES_CACHE": folder}
        done = subprocess.run(command, capture_output=True, text=True, env=env)
        assert not done.returncode, done.stderr[done.stderr.rfind("Traceback") :]
        return pickle.loads(file.read_bytes())


def checkout(setting):
    return os.environ.get(setting) or pytest.skip(
        f"set {setting} to a checkout of the makers' code"
    )


def assert_near(what, ours, theirs, limit):
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    assert ours.shape == theirs.shape and theirs.std() > 20 * limit, what
    error = np.abs(ours - theirs).max()
    print(f"\n{what}: largest error {error:.1e}, at a spread of {theirs.std():.2g}", end="")
    assert error <= limit, what
