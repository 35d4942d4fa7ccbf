"""Several texts to speak in one request: POST /v1/audio/speech/batch."""

import asyncio
import base64
import uuid
from contextlib import aclosing
from typing import IO, Any

from fastapi import APIRouter, Request, Response

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import PIECE, read_json, validated
from omni_ray.api.openapi import gives, route_docs
from omni_ray.api.outputs.streaming import ByteStreamResponse
from omni_ray.api.schemas.speech_batch import (
    SpeechBatchItem,
    SpeechBatchRequest,
    SpeechBatchResponse,
    SpeechBatchResult,
)
from omni_ray.api.synthesis import (
    Synthesizer,
    admit_text,
    file_pieces,
    require_input,
    speech_usage,
    subrequest,
)
from omni_ray.errors import InvalidRequest
from omni_ray.media.encode import FORMATS
from omni_ray.media.recording import scratch_file
from omni_ray.messages import Stream
from omni_ray.runtime.streams import in_order, stop, stream_of

router = APIRouter()
ENDPOINT = "speech_batch"  # the metrics' label
ITEMS_AT_ONCE = 4
VOICE_FIELDS = ("voice", "speaker", "ref_audio", "references")  # each says who speaks
DOCS = route_docs({"application/json": SpeechBatchRequest}, gives([], SpeechBatchResponse))


@router.post("/v1/audio/speech/batch", **DOCS)
async def create_speech_batch(request: Request) -> Response:
    """Speak several texts. An item that fails has an error in its place, and stops no other."""
    context = RequestContext.of(request)
    limits = context.service.args.limits
    body = await read_json(
        request, SpeechBatchRequest, limits.speech_characters, limits.audio_bytes
    )
    context.service.model("speak", body.model)
    texts = [item.get("input") for item in body.items if isinstance(item, dict)]
    admit_text(context, sum(len(text) for text in texts if isinstance(text, str)), "items")
    return ByteStreamResponse(SpeechBatch(context, body).reply(), "application/json")


class SpeechBatch:
    """Runs a batch. Each result is sent in its turn, so only a few files are ever held."""

    def __init__(self, context: RequestContext, body: SpeechBatchRequest) -> None:
        self._context = context
        self._items = body.items
        self._defaults = body.model_dump(exclude_unset=True, exclude={"items"})
        self._shared: asyncio.Task[Synthesizer] | None = None

    async def reply(self) -> Stream[bytes]:
        """A `SpeechBatchResponse`, as JSON."""
        total, succeeded, key = len(self._items), 0, self._context.key
        # The batch holds one of the key's slots, so more at once would get round its `requests`.
        at_once = 1 if key and key.limits.requests else ITEMS_AT_ONCE
        yield f'{{"id":"speech-batch-{uuid.uuid4().hex}","results":['.encode()
        async with aclosing(in_order(stream_of(range(total)), self._run, at_once)) as results:
            async for result, file in results:
                with file:
                    yield b"," if result.index else b""
                    async for data in _as_json(result, file):
                        yield data
                succeeded += result.status == "success"
        yield f'],"total":{total},"succeeded":{succeeded},"failed":{total - succeeded}}}'.encode()

    async def _run(self, index: int) -> tuple[SpeechBatchResult, IO[bytes]]:
        context, service = self._context, self._context.service
        file = context.resources.enter_context(scratch_file())
        try:
            async with service.drain.deadline():
                if context.key and index:  # the first was counted as the request itself
                    service.rates.admit(context.key)
                return await self._speak(index, file), file
        except Exception as cause:
            error = context.fail(cause)
            failure = SpeechBatchResult(
                index=index, status="error", error=error.message, error_code=error.code
            )
            return failure, file

    async def _speak(self, index: int, file: IO[bytes]) -> SpeechBatchResult:
        context = subrequest(self._context, index)
        if not isinstance(given := self._items[index], dict):
            raise InvalidRequest("an item must be a JSON object")
        own = {name: value for name, value in given.items() if value is not None}
        item = validated(SpeechBatchItem, _with_defaults(own, self._defaults))
        require_input(item.input)
        if item.word_timestamps:
            raise InvalidRequest("a batch has no word_timestamps; use /v1/audio/speech")
        if own.keys() == {"input"}:
            synthesizer = await self._shared_synthesizer(item)
        else:
            synthesizer = await Synthesizer.of(context, item)
        seconds = await synthesizer.write(context, ENDPOINT, item.input, file)
        return SpeechBatchResult(
            index=index,
            status="success",
            media_type=FORMATS[item.response_format].content_type,
            usage=speech_usage(item.input, seconds),
        )

    async def _shared_synthesizer(self, item: SpeechBatchItem) -> Synthesizer:
        """For the items that have only a text, so that their clip is fetched and read once."""
        if not self._shared:
            self._shared = asyncio.create_task(Synthesizer.of(self._context, item))
            self._context.resources.push_async_callback(stop, self._shared)
        return await asyncio.shield(self._shared)


def _with_defaults(item: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """An item's own voice replaces the batch's whole, or the batch's clip would override it."""
    if all(any(map(fields.get, VOICE_FIELDS)) for fields in (item, defaults)):
        replaced = (*VOICE_FIELDS, "ref_text")
        defaults = {name: value for name, value in defaults.items() if name not in replaced}
    return defaults | item


async def _as_json(result: SpeechBatchResult, audio: IO[bytes]) -> Stream[bytes]:
    if result.status == "error":
        yield result.model_dump_json().encode()
        return
    others = result.model_dump_json(exclude={"audio_data"}).removesuffix("}")
    yield f'{others},"audio_data":"'.encode()
    async for data in file_pieces(audio, 3 * PIECE):  # threes, so that only the last is padded
        yield base64.b64encode(data)
    yield b'"}'
