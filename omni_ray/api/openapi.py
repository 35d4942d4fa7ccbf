"""OpenAPI entries for routes that read their own bodies."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from omni_ray.api.schemas import ErrorBody

REFERENCE = "#/components/schemas/{model}"
ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request is at fault, or the server is busy."},
    "5XX": {"model": ErrorBody, "description": "A stage failed or is unavailable."},
}
_bodies: list[type[BaseModel]] = []


def takes(bodies: Mapping[str, type[BaseModel]]) -> dict[str, Any]:
    """A route's `openapi_extra`: the schema of its request body in each content type."""
    _bodies.extend(bodies.values())
    content = {
        content_type: {"schema": {"$ref": REFERENCE.format(model=model.__name__)}}
        for content_type, model in bodies.items()
    }
    return {"requestBody": {"required": True, "content": content}}


def gives(
    content_types: Iterable[str], json: type[BaseModel] | None = None
) -> dict[int | str, Any]:
    """A route's `responses`: the content types of a success, and the schema of its JSON."""
    success: dict[str, Any] = {"content": {content_type: {} for content_type in content_types}}
    if json:
        _bodies.append(json)
        reference = {"$ref": REFERENCE.format(model=json.__name__)}
        success["content"]["application/json"] = {"schema": reference}
    return {200: success}


def complete(document: dict[str, Any]) -> None:
    """Add the schemas that `takes` and `gives` referred to, and the API key."""
    _, found = models_json_schema([(m, "validation") for m in _bodies], ref_template=REFERENCE)
    components = document.setdefault("components", {})
    components["schemas"] = components.get("schemas", {}) | found["$defs"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{}, {"key": []}]
