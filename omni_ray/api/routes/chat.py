"""The chat route: POST /v1/chat/completions."""

from contextlib import aclosing
from dataclasses import replace

from fastapi import APIRouter, Request, Response

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import read_json
from omni_ray.api.inputs.conversation import conversation_of
from omni_ray.api.openapi import gives, route_docs
from omni_ray.api.outputs.completion import CompletionWriter
from omni_ray.api.outputs.streaming import event_stream
from omni_ray.api.priorities import Workload
from omni_ray.api.schemas.chat import ChatCompletion, ChatRequest
from omni_ray.config import Limits
from omni_ray.errors import InvalidRequest
from omni_ray.messages import ChatOptions, SamplingOptions
from omni_ray.pipeline import Voice

router = APIRouter()
SAMPLING = set(SamplingOptions.__annotations__)  # the request's fields have the same names
DOCS = route_docs({"application/json": ChatRequest}, gives(["text/event-stream"], ChatCompletion))


@router.post("/v1/chat/completions", **DOCS)
async def create_chat_completion(request: Request) -> Response:
    """Answer text or speech, with text or speech."""
    context = RequestContext.of(request)
    service = context.service
    limits = service.args.limits
    body = await read_json(request, ChatRequest, limits.text_characters, limits.audio_bytes)
    spec = service.model("chat", body.model)
    _check_fields(body, limits)
    context.workload = Workload(service_tier=body.service_tier)
    voice = None
    if "audio" in body.modalities:
        names = {"audio.voice": body.audio.voice, "voice": body.voice, "speaker": body.speaker}
        param = next((param for param, name in names.items() if name), "audio.voice")
        service.pipeline.spec("speak", "modalities")
        voice = await service.voice_resolver.resolve(context.job(), Voice(names[param]), param)
    conversation, media = await conversation_of(context, body, spec)
    options = ChatOptions(
        conversation=conversation,
        sampling=SamplingOptions.of(body.model_dump(include=SAMPLING)),
        max_tokens=body.max_completion_tokens or body.max_tokens,
        logit_bias=list(body.logit_bias.items()),
        stop=body.stop,
        logprobs=body.top_logprobs if body.logprobs else None,
        ignore_eos=body.ignore_eos,
        min_tokens=body.min_tokens,
    )
    pipeline, job = service.pipeline.using(spec), context.job(body.seed)
    jobs = [replace(job, seed=job.seed + index, choice=index) for index in range(body.n)]
    replies = [pipeline.chat(each, options, voice, media) for each in jobs]
    for reply in replies:
        await context.resources.enter_async_context(aclosing(reply))
    writer = CompletionWriter(context, body, spec.name, replies)
    if body.stream:
        return event_stream(context, writer.events())
    return Response(await writer.whole(), media_type="application/json")


def _check_fields(body: ChatRequest, limits: Limits) -> None:
    if body.n > limits.choices:
        raise InvalidRequest(f"n is {body.n}; the limit is {limits.choices}", "n")
    if body.top_logprobs and not body.logprobs:
        raise InvalidRequest("top_logprobs needs `logprobs: true`", "top_logprobs")
    if body.min_tokens > (body.max_completion_tokens or body.max_tokens or body.min_tokens):
        raise InvalidRequest("min_tokens is more than the reply's limit of tokens", "min_tokens")
