"""Reads a HyperPyYAML file as plain data. Its tags name code to run, and none of it is run."""

import math
import re
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import explain
from omni_ray.errors import ConfigError

M = TypeVar("M", bound=BaseModel)
KIND = "kind"  # where a mapping keeps the last part of its tag
REFERENCE = re.compile(r"\s*<(\w+)>\s*")


class _RecipeLoader(yaml.SafeLoader):
    numbers: dict[str, Any]  # the top-level ones, which `!ref` may name

    def construct_document(self, node: Any) -> Any:
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        plain = (pair for pair in pairs if pair[1].tag.endswith((":int", ":float")))
        self.numbers = {key.value: self.construct_object(value) for key, value in plain}
        return super().construct_document(node)


def _tagged(loader: _RecipeLoader, tag: str, node: Any) -> Any:
    """A tagged mapping as a dict, and a `!ref` to a product of numbers as its value."""
    if isinstance(node, yaml.MappingNode):
        return {**loader.construct_mapping(node, deep=True), KIND: tag.rpartition(".")[2]}
    if isinstance(node, yaml.ScalarNode) and tag == "ref":
        names = [REFERENCE.fullmatch(factor) for factor in node.value.split("*")]
        if all(name and name[1] in loader.numbers for name in names):
            return math.prod(loader.numbers[name[1]] for name in names if name)
    return None  # nothing that we read is of another kind


_RecipeLoader.add_multi_constructor("!", _tagged)


def read_recipe(checkpoint: Checkpoint, file: str, shape: type[M]) -> M:
    where = f"{file} of '{checkpoint.name}'"
    try:
        return shape.model_validate(yaml.load(checkpoint.path(file).read_bytes(), _RecipeLoader))
    except ValidationError as error:
        raise ConfigError(explain(error, where)) from None
    except (OSError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())
        raise ConfigError(f"cannot read {where}: {reason}; {checkpoint.remedy(file)}") from None
