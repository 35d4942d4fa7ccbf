"""The rules of the layout, which docs/architecture.md states."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from omni_ray.models import FAMILIES

ROOT = Path(__file__).parents[1]


def imports(*paths):
    files = [
        f for path in paths for f in [ROOT / path, *(ROOT / path).rglob("*.py")] if f.is_file()
    ]
    assert files
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text()))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize(
    ("paths", "forbidden"),
    [
        (["omni_ray"], r"(ray|deployments)\b"),
        (["omni_ray/api"], r"omni_ray\.(models|engines)"),
        (["omni_ray/pipeline.py", "omni_ray/link.py"], r"omni_ray\.(api|models|engines)"),
        (["omni_ray/models"], r"omni_ray\.(api|pipeline|link)"),
        (["omni_ray/engines"], r"omni_ray\.(api|pipeline|link|models)"),
    ],
)
def test_imports_run_one_way(paths, forbidden):
    assert [name for name in imports(*paths) if re.match(forbidden, name)] == []


def test_shared_code_imports_no_family():
    families = tuple(f"omni_ray.models.{entry.split(':')[0]}" for entry in FAMILIES)
    shared = [path for path in (ROOT / "omni_ray").iterdir() if path.name != "models"]
    assert [name for name in imports("deployments", *shared) if name.startswith(families)] == []


def test_the_gateway_imports_no_model_library():
    script = "import sys, deployments.gateway; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "fastapi" in loaded
    assert not {"torch", "transformers", "ctranslate2", "piper"} & set(loaded)
