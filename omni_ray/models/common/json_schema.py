"""Turns a request's JSON Schema into a rule of an llguidance grammar."""

import json
from collections.abc import Mapping
from typing import Any

from llguidance import LLMatcher

from omni_ray.engines.constraint import LIMITS
from omni_ray.errors import InvalidRequest

ANY_OBJECT: dict[str, Any] = {"type": "object"}
# With free spacing, a small model can write nothing but spaces.
SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# Keywords under which a schema stands alone, by how they hold it.
IN_MAPPINGS, IN_LISTS = ("properties", "$defs", "definitions"), ("anyOf", "prefixItems")
# With any of these, an object's own `properties` may not be all of its keys.
MORE_KEYS = {"patternProperties", "minProperties", "anyOf", "oneOf", "$ref"}
# For messages of llguidance's that name no keyword, or give advice about its own options.
CLEARER = {
    "regex parse": "a `pattern` is not valid, or has look-around or a backreference",
    "oneOf constraints": "the cases of a `oneOf` may overlap; use `anyOf`",
    "Pointer": "a `$ref` leads nowhere",
    "retriev": "a `$ref` leads outside the schema",
}


def schema_rule(schema: Mapping[str, Any], param: str, lenient: bool = False) -> str:
    """Raises an InvalidRequest that names any keyword which cannot be enforced.

    `lenient` ignores such keywords instead.
    """
    options = {"x-guidance": SPACING | {"lenient": lenient}}
    try:
        combines = '"allOf"' in json.dumps(schema, allow_nan=False)
    except ValueError:
        raise InvalidRequest(f"{param} holds a number that is not finite", param) from None
    rule = f"%json {json.dumps({**(schema if combines else _closed(schema)), **options})}"
    if problem := LLMatcher.validate_grammar(f"start: {rule}", limits=LIMITS):
        raise InvalidRequest(f"{param} cannot be enforced: {_reason(problem)}", param)
    return rule


def without_patterns(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A `pattern` that llguidance cannot compile fails its whole schema, even if `lenient`."""

    def kept(node: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in node.items() if not (k == "pattern" and isinstance(v, str))}

    return dict(json.loads(json.dumps(schema), object_hook=kept))


def _reason(problem: str) -> str:
    """llguidance's message, without its place in our grammar."""
    reason = problem.splitlines()[0].rpartition("JSON schema: ")[2][:500]
    return next((ours for sign, ours in CLEARER.items() if sign in reason), reason)


def _closed(schema: Any) -> Any:
    """Keep objects to the keys that they list. That is still valid, and invents no arguments."""
    if not isinstance(schema, Mapping):
        return schema
    closed, listed, required = dict(schema), schema.get("properties"), schema.get("required", [])
    if listed and isinstance(listed, dict):
        lists_all = isinstance(required, list) and all(str(key) in listed for key in required)
        if not lists_all or MORE_KEYS & schema.keys():
            return schema
        closed.setdefault("additionalProperties", False)
    for keyword, value in schema.items():
        if keyword in IN_MAPPINGS and isinstance(value, dict):
            closed[keyword] = {name: _closed(each) for name, each in value.items()}
        elif keyword in IN_LISTS and isinstance(value, list):
            closed[keyword] = list(map(_closed, value))
        elif keyword == "items":
            closed[keyword] = _closed(value)
    return closed
