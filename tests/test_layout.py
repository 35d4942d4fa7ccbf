"""The rules of the layout that import-linter cannot state. `.importlinter` has the layers."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

from omni_ray.models import FAMILIES

ROOT = Path(__file__).parents[1]
SOURCE = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for package in ("omni_ray", "deployments")
    for path in (ROOT / package).rglob("*.py")
}


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_only_its_own_folder_imports_a_family():
    for family in (f"omni_ray.models.{entry.split(':')[0]}." for entry in FAMILIES):
        for module, tree in SOURCE.items():
            if not module.startswith(family):
                assert not [name for name in imports(tree) if f"{name}.".startswith(family)], module


def test_only_ray_compat_uses_a_private_api_of_ray():
    for module, tree in SOURCE.items():
        if module.startswith("deployments.") and module != "deployments.ray_compat":
            assert not [name for name in imports(tree) if "._" in name], module
            attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
            assert not attributes & {"__ray_call__", "_deployment_id", "routing_context"}, module


def test_no_class_name_means_two_things():
    names = Counter(
        node.name
        for tree in SOURCE.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_the_gateway_imports_no_model_library():
    script = "import sys, deployments.gateway; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "fastapi" in loaded
    assert not {"torch", "transformers", "ctranslate2", "piper"} & set(loaded)
