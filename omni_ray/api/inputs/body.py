"""Reads a request's body. Each limit is checked as the bytes arrive."""

import asyncio
from collections import Counter
from typing import Any, TypeVar, get_origin

import pydantic_core
from pydantic import BaseModel, ValidationError
from python_multipart.exceptions import FormParserError
from starlette.datastructures import FormData, Headers
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.json_guard import STRUCTURE_BYTES, JsonGuard
from omni_ray.api.starlette_compat import field_name, in_text_field
from omni_ray.errors import ClientStalled, InvalidRequest, TooLarge
from omni_ray.messages import Stream

M = TypeVar("M", bound=BaseModel)
PIECE = 2**18
ESCAPED_CHARACTER = 12  # bytes, for an emoji as two \u escapes
FORM_FIELDS = 256
# A form's fields of this name hold audio in base64, so they have a limit of their own.
CLIPS_FIELD, CLIPS_BYTES = "known_speaker_references", 16 * 2**20
TRICKLE = 2**14  # bytes; an upload that sends less in `upload_seconds` has stalled


async def read_json(
    request: Request, kind: type[M], characters: int, audio_bytes: int = 0, empty: bool = False
) -> M:
    """Parse a JSON body, with room for this much text and base64 audio. `empty` allows none."""
    # Base64 takes a third more; line breaks and escaped slashes add a little.
    limit = characters * ESCAPED_CHARACTER + int(audio_bytes * 1.45) + STRUCTURE_BYTES
    guard = JsonGuard(RequestContext.of(request).service.args.limits.json_depth)
    body = bytearray()
    media = f" and {audio_bytes} bytes of media" if audio_bytes else ""
    async for chunk in _chunks(request, limit, f"{characters} characters{media}"):
        guard.feed(chunk)
        body += chunk

    def parse() -> M:
        text = b"{}" if empty and not body else body
        try:
            values = pydantic_core.from_json(text, allow_inf_nan=False)
        except ValueError as error:
            raise InvalidRequest(f"the body is not valid JSON: {error}") from None
        return validated(kind, values)

    return parse() if len(body) < PIECE else await asyncio.to_thread(parse)


async def read_chat_json(request: Request, kind: type[M]) -> M:
    """Parse a JSON body that holds a conversation and its media."""
    limits = RequestContext.of(request).service.args.limits
    return await read_json(request, kind, limits.text_characters, limits.audio_bytes)


async def read_bytes(request: Request, limit: int) -> bytes:
    """A small body, as it is."""
    return b"".join([chunk async for chunk in _chunks(request, limit, f"{limit} bytes")])


async def read_form(
    request: Request, file_bytes: int | None = None, clips: int = 0, files: int = 1
) -> FormData:
    """Parse a multipart form with at most so many `files`, which close with the request.

    `clips` leaves room for that many in `CLIPS_FIELD`, as text or as more files.
    """
    context = RequestContext.of(request)
    limits = context.service.args.limits
    text_bytes = 4 * limits.text_characters
    clips_bytes = min(CLIPS_BYTES, limits.audio_bytes) if clips else 0
    file_bytes = min(file_bytes or limits.audio_bytes, limits.audio_bytes)
    limit = file_bytes + text_bytes + clips_bytes + PIECE
    chunks = _chunks(request, limit, f"a file of {file_bytes} bytes")
    try:
        parser = _FormParser(request.headers, chunks, files + clips, text_bytes, clips_bytes)
        form = await parser.parse()
    except (MultiPartException, FormParserError, ValueError) as error:
        raise InvalidRequest(f"the multipart form cannot be read: {error}") from None
    context.resources.push_async_callback(form.close)
    return form


def form_fields(form: FormData, kind: type[M]) -> M:
    """Validate a form's text fields. Blank means absent, and a list's key may have brackets.

    An object's fields have keys such as `chunking_strategy[type]`.
    """
    values: dict[str, Any] = {}
    for key, value in form.multi_items():
        name, _, member = key.removesuffix("]").partition("[")
        if name in kind.model_fields and isinstance(value, str) and value.strip():
            if get_origin(kind.model_fields[name].annotation) is list:
                values.setdefault(name, []).append(value)
            elif member.isidentifier():
                earlier = values.get(name)
                values[name] = (earlier if isinstance(earlier, dict) else {}) | {member: value}
            else:
                values[name] = value
    return validated(kind, values)


def validated(kind: type[M], values: object) -> M:
    """Validate against a schema. The first fault is raised, with its field's path as `param`."""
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
    """Limits the text fields' sum. Starlette limits only each, and keeps them all in memory."""

    def __init__(
        self, headers: Headers, chunks: Stream[bytes], files: int, text_bytes: int, clips_bytes: int
    ) -> None:
        largest = max(text_bytes, clips_bytes) + PIECE
        super().__init__(
            headers, chunks, max_files=files, max_fields=FORM_FIELDS, max_part_size=largest
        )
        self._limits = {"text": text_bytes, CLIPS_FIELD: clips_bytes}
        self._sizes = Counter[str]()

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if in_text_field(self):
            kind = CLIPS_FIELD if field_name(self).startswith(CLIPS_FIELD) else "text"
            self._sizes[kind] += end - start
            if self._sizes[kind] > self._limits[kind] + PIECE:
                raise TooLarge(f"the form's {kind} fields exceed {self._limits[kind]} bytes")
        super().on_part_data(data, start, end)


async def _chunks(request: Request, limit: int, allowed: str) -> Stream[bytes]:
    """The body, in pieces. `allowed` describes `limit` to the client."""
    too_large = TooLarge(f"the request is too large: the limit is {allowed}")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    timeout = RequestContext.of(request).service.args.limits.upload_seconds
    clock = asyncio.get_running_loop().time
    stream, size, deadline = request.stream(), 0, clock() + timeout
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await anext(stream, None)
        except TimeoutError:
            raise ClientStalled(f"under {TRICKLE} bytes came in {timeout:g} seconds") from None
        if chunk is None:
            return
        before, size = size, size + len(chunk)
        if size > limit:
            raise too_large
        for start in range(0, len(chunk), PIECE):
            yield chunk[start : start + PIECE]
            await asyncio.sleep(0)  # a body that has already arrived must not hold the loop
        if size // TRICKLE > before // TRICKLE:
            deadline = clock() + timeout
