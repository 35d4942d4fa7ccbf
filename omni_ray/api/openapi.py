"""OpenAPI entries for routes that read their own bodies."""

from collections.abc import Iterable, Mapping
from typing import Any

from fastapi import Response
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from omni_ray.api.schemas import ErrorBody

Bodies = Mapping[str, type[BaseModel]]
Responses = dict[int | str, dict[str, Any]]
REFERENCE = "#/components/schemas/{model}"
ERRORS: Responses = {
    "4XX": {"model": ErrorBody, "description": "The request is at fault, or the server is busy."},
    "5XX": {"model": ErrorBody, "description": "A stage failed or is unavailable."},
}
_bodies: list[type[BaseModel]] = []


def takes(bodies: Bodies) -> dict[str, Any]:
    """A route's `openapi_extra`: the schema of its request body in each content type."""
    content = {content_type: _refer_to(model) for content_type, model in bodies.items()}
    return {"requestBody": {"required": True, "content": content}}


def gives(content_types: Iterable[str], json: type[BaseModel] | None = None) -> Responses:
    """A route's `responses`: the content types of a success, and the schema of its JSON."""
    content: dict[str, Any] = {content_type: {} for content_type in content_types}
    return {200: {"content": content | ({"application/json": _refer_to(json)} if json else {})}}


def route_docs(bodies: Bodies, responses: Responses) -> dict[str, Any]:
    """The decorator's arguments for a route that also makes its own response."""
    return {"openapi_extra": takes(bodies), "responses": responses, "response_class": Response}


def complete(document: dict[str, Any]) -> None:
    """Add the schemas that `takes` and `gives` referred to, and the API key."""
    _, found = models_json_schema([(m, "validation") for m in _bodies], ref_template=REFERENCE)
    components = document.setdefault("components", {})
    components["schemas"] = components.get("schemas", {}) | found["$defs"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{}, {"key": []}]


def _refer_to(model: type[BaseModel]) -> dict[str, Any]:
    _bodies.append(model)
    return {"schema": {"$ref": REFERENCE.format(model=model.__name__)}}
