"""The Responses routes: POST /v1/responses and /v1/responses/input_tokens."""

from fastapi import APIRouter, Request, Response

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import read_chat_json
from omni_ray.api.inputs.responses import from_responses
from omni_ray.api.openapi import gives, route_docs
from omni_ray.api.outputs.responses import ResponsesWriter
from omni_ray.api.outputs.streaming import named_event_stream
from omni_ray.api.replies import count_prompt_tokens, start_replies
from omni_ray.api.schemas.responses import InputTokenCount, ResponseObject, ResponsesRequest

router = APIRouter()
DOCS = route_docs(
    {"application/json": ResponsesRequest}, gives(["text/event-stream"], ResponseObject)
)
COUNT_DOCS = route_docs({"application/json": ResponsesRequest}, gives([], InputTokenCount))


@router.post("/v1/responses", **DOCS)
async def create_response(request: Request) -> Response:
    """Answer text, speech or images, with text or function calls. Nothing is stored."""
    context = RequestContext.of(request)
    body = await read_chat_json(request, ResponsesRequest)
    replies = await start_replies(context, from_responses(body))
    writer = ResponsesWriter(body, replies.model, replies.choices[0])
    if body.stream:
        return named_event_stream(context, writer.events(), writer.failure)
    return Response(await writer.whole(), media_type="application/json")


@router.post("/v1/responses/input_tokens", **COUNT_DOCS)
async def count_input_tokens(request: Request) -> Response:
    """Count a prompt's tokens, without generating a reply."""
    body = await read_chat_json(request, ResponsesRequest)
    tokens = await count_prompt_tokens(RequestContext.of(request), from_responses(body))
    count = InputTokenCount(input_tokens=tokens)
    return Response(count.model_dump_json(), media_type="application/json")
