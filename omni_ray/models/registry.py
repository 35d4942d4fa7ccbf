"""Finds the model families: each `Model` subclass in the entry-point group `omni_ray.models`."""

import logging
import tomllib
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import get_args

from omni_ray.config import Role
from omni_ray.models.base import Model

logger = logging.getLogger(__name__)
GROUP = "omni_ray.models"
OURS = f"{GROUP}."
PROJECT_FILE = Path(__file__).parents[2] / "pyproject.toml"


def families() -> dict[type[Model], Role]:
    """Each family and its role, in the order that they are offered a checkpoint."""
    installed = _installed()
    return {installed.get(key) or _load(OURS + key): role for key, role in roles().items()}


@cache
def roles() -> dict[str, Role]:
    """`omni_ray.models.FAMILIES`. A program may add a `module:Class` of this package to it."""
    return {key: family.role for key, family in _installed().items()}


@cache
def _installed() -> dict[str, type[Model]]:
    targets = {entry.value for entry in entry_points(group=GROUP)}
    if not any(target.startswith(OURS) for target in targets) and PROJECT_FILE.is_file():
        # A source tree that was never installed, such as a Ray `working_dir`.
        project = tomllib.loads(PROJECT_FILE.read_text("utf-8"))["project"]
        targets.update(project["entry-points"][GROUP].values())
    found = {}
    # Other packages' come first, since our chat LLM would claim any causal model.
    for target in sorted(targets, key=lambda target: (target.startswith(OURS), target)):
        try:
            family = _load(target)
            if not (issubclass(family, Model) and family.role in get_args(Role)):
                raise TypeError(f"it must be a Model whose role is one of {get_args(Role)}")
        except Exception as error:  # one broken package must not stop the other models
            logger.warning("the model family %s cannot be used: %r", target, error)
        else:
            found[target.removeprefix(OURS)] = family
    return found


def _load(target: str) -> type[Model]:
    family: type[Model] = EntryPoint(target, target, GROUP).load()
    return family
