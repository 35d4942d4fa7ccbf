"""Annotations for fields that this server cannot honour. Each gives a 400 that says why."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import (
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

STATELESS = "this server is stateless, so send the whole conversation in each request"
NO_FILES = "this server stores no files, so send the data itself"
NO_HOSTED_TOOLS = "this server runs no hosted tools; it calls only the client's own functions"
NO_MODERATION = "this server has no moderation model"


@dataclass(frozen=True, eq=False)
class Unsupported:
    """Marks a field of type None. It may only be absent, or have a value that asks for nothing."""

    reason: str
    unless: Sequence[object] = ()

    def __get_pydantic_core_schema__(self, kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self._check, handler(kind))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return handler(schema) | {"description": f"Refused: {self.reason}."}

    def _check(self, value: object) -> None:
        if value not in self.unless:
            raise _refusal(self.reason)


def otherwise(reason: str) -> WrapValidator:
    """Give this reason for any value that the field's type does not allow."""

    def check(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise _refusal(reason) from None

    return WrapValidator(check)


def _refusal(reason: str) -> PydanticCustomError:
    return PydanticCustomError("refused", "{reason}", {"reason": reason})
