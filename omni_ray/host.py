"""Runs calls on the models of one stage. A replica is a Host behind a transport."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any

from omni_ray.errors import OmniError, StageFailed
from omni_ray.mailbox import Mailbox
from omni_ray.payload import BULK, Payload, Reference
from omni_ray.stages import Call, Chunks, Runtime, Stage
from omni_ray.streams import background, take
from omni_ray.transport import Feed, Opening, Taken

logger = logging.getLogger(__name__)
Fetch = Callable[[Reference], Awaitable[Mapping[str, Any]]]
Outbox = asyncio.Queue[Payload | Taken | Exception | None]


class Host:
    def __init__(self, runtime: Runtime, models: Mapping[str, Stage], fetch: Fetch) -> None:
        """`models` has one entry a task. `fetch` opens a reference or raises ReferenceLost."""
        self._runtime = runtime
        self._models = models
        self._fetch = fetch
        self._mailboxes: dict[str, Mailbox] = {}

    async def run(self, opening: Opening) -> AsyncGenerator[Payload | Taken, None]:
        """The first message is `Taken(0)`. From then on, the call can be fed."""
        stage, started, outcome = self._runtime.stage, time.monotonic(), "cancelled"
        outbox = Outbox()
        outbox.put_nowait(Taken(0))
        mailbox = self._mailboxes[opening.call_id] = Mailbox(opening, outbox.put_nowait)
        try:
            async with background(self._produce(opening, mailbox, outbox), outbox.put_nowait):
                while (message := await take(outbox)) is not None:
                    yield message
            outcome = "ok"
        except OmniError as error:
            outcome = error.code
            raise
        except Exception as error:
            outcome = StageFailed.code
            logger.exception("request=%s stage=%s raised", opening.request_id, stage)
            raise StageFailed(f"the {stage} failed with {type(error).__name__}") from error
        finally:
            del self._mailboxes[opening.call_id]
            seconds = time.monotonic() - started
            logger.info("request=%s stage=%s %s %.3fs", opening.request_id, stage, outcome, seconds)

    def feed(self, call_id: str, feed: Feed) -> None:
        if mailbox := self._mailboxes.get(call_id):
            mailbox.deliver(feed)

    def health(self) -> dict[str, Any]:
        for model in self._models.values():
            model.check_health()
        return {"calls": len(self._mailboxes), "threads": self._runtime.threads}

    async def _produce(self, opening: Opening, mailbox: Mailbox, outbox: Outbox) -> None:
        request = opening.request
        model = self._models[request.need("task", str)]
        async with (
            aclosing(self._opened(mailbox)) as inputs,
            aclosing(model.run(Call(request, inputs, opening.emitted))) as chunks,
        ):
            async for fields in chunks:
                chunk = Payload({"turn": request.need("turn", int), **fields})
                outbox.put_nowait(chunk)
                await mailbox.sent(chunk)
        outbox.put_nowait(None)

    async def _opened(self, mailbox: Mailbox) -> Chunks:
        async for chunk in mailbox.inputs():
            if isinstance(bulk := chunk.get(BULK), Reference):
                chunk = Payload(chunk, bulk=await self._fetch(bulk))
            yield chunk
