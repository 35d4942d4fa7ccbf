"""Runs an internal chat request: the one path behind chat completions, Responses and Messages."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.chat_request import InternalChatRequest, VoiceRequest
from omni_ray.api.inputs.conversation import build_conversation
from omni_ray.api.inputs.picture_settings import check_picture_settings
from omni_ray.api.inputs.voices import requested_voice
from omni_ray.api.outputs.reply import ReplyEvents, end_of, reply_events
from omni_ray.api.priorities import Workload
from omni_ray.config import Limits
from omni_ray.errors import InvalidRequest
from omni_ray.messages import ChatOptions, MediaInput
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.pipeline.usage import UsageMeter


@dataclass(frozen=True)
class Replies:
    """The served model's name, and a stream for each choice. The streams close with the request."""

    model: str
    choices: Sequence[ReplyEvents]


async def start_replies(context: RequestContext, request: InternalChatRequest) -> Replies:
    """Check the request and read its media. A reply is generated once its stream is read."""
    chat = await _prepare(context, request)
    job = context.job(request.seed)
    choices = [chat.reply(replace(job, seed=job.seed + n, choice=n)) for n in range(request.n)]
    for reply in choices:
        await context.resources.enter_async_context(aclosing(reply))
    return Replies(chat.pipeline.spec("chat").name, choices)


async def count_prompt_tokens(context: RequestContext, request: InternalChatRequest) -> int:
    """The size of the request's prompt. Only the thinker can tell, as it has the tokenizer."""
    chat = await _prepare(context, request)
    # The limit is for another package's thinker, which may not know `count_only`.
    chat = replace(chat, options=replace(chat.options, count_only=True, max_tokens=1))
    unbilled = replace(context.job(request.seed), usage=UsageMeter())
    async with aclosing(chat.reply(unbilled)) as reply:
        return (await end_of(reply)).prompt_tokens


@dataclass(frozen=True)
class _PreparedChat:
    request: InternalChatRequest
    pipeline: Pipeline
    options: ChatOptions
    voice: Voice | None
    media: Sequence[MediaInput]

    async def reply(self, job: Job) -> ReplyEvents:
        with self.request.blaming_client_fields():
            chunks = self.pipeline.chat(job, self.options, self.voice, self.media)
            events = reply_events(chunks, job.usage, self.request.parallel_tool_calls)
            async with aclosing(events):
                async for event in events:
                    yield event


async def _prepare(context: RequestContext, request: InternalChatRequest) -> _PreparedChat:
    service = context.service
    spec = service.model("chat", request.model)
    _check_counts(request, service.args.limits)
    if spec.multimodal:
        kinds = {attachment.kind for attachment in request.attachments}
        check_picture_settings(request.picture_settings, kinds, spec.multimodal)
    context.workload = Workload(service_tier=request.service_tier)
    voice = await _resolve_voice(context, request.voice) if request.voice else None
    conversation, media = await build_conversation(context, request, spec)
    options = ChatOptions(
        conversation=conversation,
        sampling=request.sampling,
        max_tokens=request.max_tokens,
        logit_bias=list(request.logit_bias.items()),
        stop=request.stop,
        stop_tokens=request.stop_tokens,
        reports_stop=request.reports_stop,
        logprobs=request.logprobs,
        ignore_eos=request.ignore_eos,
        min_tokens=request.min_tokens,
    )
    return _PreparedChat(request, service.pipeline.using(spec), options, voice, media)


async def _resolve_voice(context: RequestContext, asked: VoiceRequest) -> Voice:
    context.service.pipeline.spec("speak", "modalities")
    voice = Voice(asked.name, instructions=asked.instructions)
    return await requested_voice(context, asked.cloning, voice, asked.param)


def _check_counts(request: InternalChatRequest, limits: Limits) -> None:
    if request.n > limits.choices:
        raise InvalidRequest(f"n is {request.n}; the limit is {limits.choices}", "n")
    if request.min_tokens > (request.max_tokens or request.min_tokens):
        raise InvalidRequest("min_tokens is more than the reply's limit of tokens", "min_tokens")
