"""Reads a request's body. Each limit is checked as the bytes arrive."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any, TypeVar, get_origin

import pydantic_core
from pydantic import BaseModel, ValidationError
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.json_guard import STRUCTURE_BYTES, JsonGuard
from omni_ray.errors import ClientStalled, InvalidRequest, TooLarge

M = TypeVar("M", bound=BaseModel)
PIECE = 2**18
ESCAPED_CHARACTER = 12  # bytes, for an emoji as two \u escapes
FORM_FIELDS = 256
TRICKLE = 2**14  # bytes; a client that sends less in its time only holds a place


async def read_json(
    request: Request, kind: type[M], characters: int, audio_bytes: int = 0, empty: bool = False
) -> M:
    """The body may hold so many characters of text and so much audio in base64, or be `empty`."""
    # Base64 takes a third more; line breaks and escaped slashes add a little.
    limit = characters * ESCAPED_CHARACTER + int(audio_bytes * 1.45) + STRUCTURE_BYTES
    guard = JsonGuard(RequestContext.of(request).service.args.limits.json_depth)
    body = bytearray()
    allowed = f"{characters} characters" + (
        f" and {audio_bytes} bytes of media" * bool(audio_bytes)
    )
    async for chunk in _chunks(request, limit, allowed):
        guard.feed(chunk)
        body += chunk

    def parse() -> M:
        try:
            values = pydantic_core.from_json(
                body if body or not empty else b"{}", allow_inf_nan=False
            )
        except ValueError as error:
            raise InvalidRequest(f"the body is not valid JSON: {error}") from None
        return validated(kind, values)

    return parse() if len(body) < PIECE else await asyncio.to_thread(parse)


async def read_form(request: Request, file_bytes: int | None = None) -> FormData:
    context = RequestContext.of(request)
    limits = context.service.args.limits
    text_bytes = 4 * limits.text_characters
    file_bytes = min(file_bytes or limits.audio_bytes, limits.audio_bytes)
    parser = _FormParser(
        request.headers,
        _chunks(request, file_bytes + text_bytes + PIECE, f"a file of {file_bytes} bytes"),
        max_files=1,
        max_fields=FORM_FIELDS,
        max_part_size=text_bytes,
    )
    try:
        form = await parser.parse()
    except (MultiPartException, FormParserError, ValueError) as error:
        raise InvalidRequest(f"the multipart form cannot be read: {error}") from None
    context.resources.push_async_callback(form.close)
    return form


def form_fields(form: FormData, kind: type[M]) -> M:
    """Blank fields count as absent, and a list's key may have brackets or not."""
    values: dict[str, Any] = {}
    for key, value in form.multi_items():
        name = key.partition("[")[0]
        if name in kind.model_fields and isinstance(value, str) and value.strip():
            if get_origin(kind.model_fields[name].annotation) is list:
                values.setdefault(name, []).append(value)
            else:
                values[name] = value
    return validated(kind, values)


def validated(kind: type[M], values: object) -> M:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
    if not fault["loc"]:
        raise InvalidRequest("the body must be a JSON object")
    # Pydantic also names the branch of a union that it tried, in brackets.
    steps = (step for step in fault["loc"] if "[" not in str(step))
    param = "".join(f"[{s}]" if isinstance(s, int) else f".{s[:64]}" for s in steps)[1:]
    raise InvalidRequest(f"{param}: {fault['msg'].partition(' or instance of')[0]}", param)


def check_length(characters: int, limit: int, param: str) -> None:
    if characters > limit:
        raise TooLarge(f"{param} has {characters} characters; the limit is {limit}", param)


class _FormParser(MultiPartParser):
    """Starlette limits each text field, but not their sum, and keeps them all in memory."""

    _text_bytes = 0

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._current_part.file is None:
            self._text_bytes += end - start
            if self._text_bytes > self.max_part_size + PIECE:
                raise TooLarge(f"the form's text fields exceed {self.max_part_size} bytes")
        super().on_part_data(data, start, end)


async def _chunks(request: Request, limit: int, allowed: str) -> AsyncGenerator[bytes, None]:
    too_large = TooLarge(f"the request is too large: the limit is {allowed}")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    patience = RequestContext.of(request).service.args.limits.upload_seconds
    clock = asyncio.get_running_loop().time
    stream, size, deadline = request.stream(), 0, clock() + patience
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await anext(stream, None)
        except TimeoutError:
            raise ClientStalled(f"under {TRICKLE} bytes came in {patience:g} seconds") from None
        if chunk is None:
            return
        before, size = size, size + len(chunk)
        if size > limit:
            raise too_large
        for start in range(0, len(chunk), PIECE):
            yield chunk[start : start + PIECE]
            await asyncio.sleep(0)  # a body that has already arrived must not hold the loop
        if size // TRICKLE > before // TRICKLE:
            deadline = clock() + patience
