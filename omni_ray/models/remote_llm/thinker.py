"""The remote LLM's thinker: streams a reply from the upstream."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace

from omni_ray.errors import OmniError
from omni_ray.messages import ChatOptions, EncodedMedia, ReplyChunk, Stream
from omni_ray.models.remote_llm.client import UpstreamClient
from omni_ray.models.remote_llm.counting import count_prompt
from omni_ray.models.remote_llm.events import UpstreamEvent
from omni_ray.models.remote_llm.options import RemoteOptions
from omni_ray.models.remote_llm.reply import RemoteReply
from omni_ray.models.remote_llm.request import request_body
from omni_ray.models.remote_llm.resume import continuation
from omni_ray.models.remote_llm.secret import ApiKey
from omni_ray.runtime.streams import stop
from omni_ray.stages import Call, Thinker

BUNDLE_SECONDS = 0.03  # between chunks, since a message costs more than a fast upstream's token
PROGRESS_SECONDS = 1  # between empty chunks, which tell the gateway that hidden tokens come


class RemoteThinker(Thinker):
    """Text only. It is healthy even while the upstream is down: a new replica would not help."""

    def __init__(self, model: str, options: RemoteOptions) -> None:
        self._model, self._remote = model, options
        self._key = ApiKey(options.api_key_env)
        self._client = UpstreamClient(options, self._key)

    async def chat(
        self, call: Call, options: ChatOptions, media: AsyncIterator[EncodedMedia]
    ) -> Stream[ReplyChunk]:
        emitted = [ReplyChunk.of(chunk) for chunk in call.emitted]
        if emitted and emitted[-1].finish_reason:
            return
        if options.count_only:
            size = await self._count_prompt(options, call.seed)
            yield ReplyChunk(offset=0, text="", finish_reason="stop", prompt_tokens=size)
            return
        reply = RemoteReply(options, self._remote, self._key, emitted)
        if reply.is_at_limit:
            yield reply.last_chunk()
            return
        body = request_body(self._model, options, call.seed, self._remote)
        if reply.continues:
            body = continuation(body, reply.said, reply.tokens)
        due, sent_at = asyncio.Event(), time.monotonic()

        def read(event: UpstreamEvent) -> bool:
            wants_more = reply.add(event)
            is_quiet = time.monotonic() > sent_at + PROGRESS_SECONDS
            if reply.has_text or (is_quiet and event.choice.delta.has_tokens):
                due.set()
            return wants_more

        # It reads on beside a slow client, so that the upstream's slot is soon free.
        reading = asyncio.create_task(self._client.stream(body, read))
        reading.add_done_callback(lambda _: due.set())
        try:
            while await due.wait() and not reading.done():
                due.clear()
                sent_at = time.monotonic()
                yield reply.next_chunk()
                await asyncio.wait([reading], timeout=BUNDLE_SECONDS)
            if reply.has_text:  # it goes out, even if the reply then fails
                yield reply.next_chunk()
            await reading
        finally:
            await stop(reading)
            del reading  # its error passes through this frame, and that would be a reference cycle
        last = reply.last_chunk()
        if options.reports_stop and last.stop_string and not last.prompt_tokens:
            # The request was closed before its usage came. The reply is right even without that.
            with suppress(OmniError):
                last = replace(last, prompt_tokens=await self._count_prompt(options, call.seed))
        yield last

    async def _count_prompt(self, options: ChatOptions, seed: int) -> int:
        one_token = ChatOptions(conversation=options.conversation, max_tokens=1)
        body = request_body(self._model, one_token, seed, self._remote)
        return await count_prompt(self._client, body)
