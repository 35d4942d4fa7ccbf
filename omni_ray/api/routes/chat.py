"""The chat route: POST /v1/chat/completions."""

from fastapi import APIRouter, Request, Response

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import read_chat_json
from omni_ray.api.inputs.completion import from_completion
from omni_ray.api.openapi import gives, route_docs
from omni_ray.api.outputs.completion import CompletionWriter
from omni_ray.api.outputs.streaming import event_stream
from omni_ray.api.replies import start_replies
from omni_ray.api.schemas.chat import ChatCompletion, ChatRequest

router = APIRouter()
DOCS = route_docs({"application/json": ChatRequest}, gives(["text/event-stream"], ChatCompletion))


@router.post("/v1/chat/completions", **DOCS)
async def create_chat_completion(request: Request) -> Response:
    """Answer text or speech, with text or speech."""
    context = RequestContext.of(request)
    body = await read_chat_json(request, ChatRequest)
    replies = await start_replies(context, from_completion(body, context.service.signer))
    writer = CompletionWriter(context, body, replies.model, replies.choices)
    if body.stream:
        return event_stream(context, writer.events())
    return Response(await writer.whole(), media_type="application/json")
