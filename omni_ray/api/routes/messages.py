"""The routes of Anthropic's API: POST /v1/messages and /v1/messages/count_tokens."""

from fastapi import APIRouter, Request, Response

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import read_chat_json
from omni_ray.api.inputs.messages import from_count_tokens, from_messages
from omni_ray.api.openapi import ERRORS, gives, route_docs
from omni_ray.api.outputs.messages import MessagesWriter
from omni_ray.api.outputs.streaming import named_event_stream
from omni_ray.api.replies import count_prompt_tokens, start_replies
from omni_ray.api.schemas.messages import (
    AnthropicErrorBody,
    AnthropicMessage,
    AnthropicTokenCount,
    CountTokensRequest,
    MessagesRequest,
)

router = APIRouter(
    responses={status: entry | {"model": AnthropicErrorBody} for status, entry in ERRORS.items()}
)
DOCS = route_docs(
    {"application/json": MessagesRequest}, gives(["text/event-stream"], AnthropicMessage)
)
COUNT_DOCS = route_docs({"application/json": CountTokensRequest}, gives([], AnthropicTokenCount))


@router.post("/v1/messages", **DOCS)
async def create_message(request: Request) -> Response:
    """Answer text or images, with text or tool calls."""
    context = RequestContext.of(request)
    body = await read_chat_json(request, MessagesRequest)
    replies = await start_replies(context, from_messages(body))
    writer = MessagesWriter(body, replies.model, replies.choices[0])
    if body.stream:
        return named_event_stream(context, writer.events(), lambda it: [context.error_body(it)])
    return Response(await writer.whole(), media_type="application/json")


@router.post("/v1/messages/count_tokens", **COUNT_DOCS)
async def count_message_tokens(request: Request) -> Response:
    """Count a prompt's tokens, without generating a reply."""
    body = await read_chat_json(request, CountTokensRequest)
    tokens = await count_prompt_tokens(RequestContext.of(request), from_count_tokens(body))
    count = AnthropicTokenCount(input_tokens=tokens)
    return Response(count.model_dump_json(), media_type="application/json")
