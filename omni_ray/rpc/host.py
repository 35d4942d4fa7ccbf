"""The stage's end of a stage call. A replica is a Host behind a transport."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from omni_ray.errors import OmniError, StageFailed
from omni_ray.payload import Payload
from omni_ray.rpc.inventory import Inventory
from omni_ray.rpc.mailbox import Fetch, Mailbox
from omni_ray.rpc.protocol import Ack, CallInput, CallOutput, PromptSize, Start
from omni_ray.runtime.capacity import UNPLANNED, Capacity
from omni_ray.runtime.priority import Priority, call_priority, call_progress
from omni_ray.runtime.streams import background, take
from omni_ray.stages import Call, Runtime, Stage, part_key

logger = logging.getLogger(__name__)
Outbox = asyncio.Queue[CallOutput | Exception | None]


class Host:
    """Runs calls on the models of one stage, each with its own mailbox."""

    def __init__(
        self,
        runtime: Runtime,
        models: Mapping[str, Stage],
        fetch: Fetch,
        capacity: Capacity = UNPLANNED,
        inventory: Inventory | None = None,
    ) -> None:
        """`models` is from `load_stage`. `fetch` opens a reference or raises ReferenceLost.

        `inventory` is for a replica whose gateways may have another config.
        """
        self._inventory = inventory
        self.runtime = runtime
        self._models = models
        self._fetch = fetch
        self._planned = {} if capacity == UNPLANNED else {"capacity": asdict(capacity)}
        self._mailboxes: dict[str, Mailbox] = {}

    async def run(self, start: Start) -> AsyncGenerator[CallOutput, None]:
        """Run one call. The first message is `Ack(0)`; from then on, `feed` reaches it."""
        stage, started, outcome = self.runtime.stage, time.monotonic(), "cancelled"
        outbox = Outbox()
        outbox.put_nowait(Ack(0))
        mailbox = self._mailboxes[start.call_id] = Mailbox(start, outbox.put_nowait, self._fetch)
        try:
            async with background(self._produce(start, mailbox, outbox), outbox.put_nowait):
                while (message := await take(outbox)) is not None:
                    yield message
            outcome = "ok"
        except OmniError as error:
            outcome = error.code
            raise
        except Exception as error:
            outcome = StageFailed.code
            logger.exception("request=%s stage=%s raised", start.request_id, stage)
            raise StageFailed(f"the {stage} failed with {type(error).__name__}") from error
        finally:
            mailbox.close()
            if self._mailboxes.get(start.call_id) is mailbox:  # a rerouted call can come twice
                del self._mailboxes[start.call_id]
            seconds = time.monotonic() - started
            logger.info("request=%s stage=%s %s %.3fs", start.request_id, stage, outcome, seconds)

    def feed(self, call_id: str, message: CallInput) -> None:
        if mailbox := self._mailboxes.get(call_id):
            mailbox.deliver(message)

    def health(self) -> dict[str, Any]:
        for model in self._models.values():
            model.check_health()
        runtime = self.runtime
        for check in runtime.health_checks:
            check()
        report = {"calls": len(self._mailboxes), "threads": runtime.threads, "gpus": runtime.gpus}
        return {**report, **self._planned}

    def _model_for(self, request: Payload) -> Stage:
        if self._inventory:
            self._inventory.check(request)
        task = request.need("task", str)
        key = part_key(task, request.option("model", str, ""))
        return self._models[key if key in self._models else task]

    async def _produce(self, start: Start, mailbox: Mailbox, outbox: Outbox) -> None:
        request = start.request
        model = self._model_for(request)
        call_priority.set(Priority(request.option("priority", int, Priority.INTERACTIVE)))
        call_progress.set(mailbox.report_progress)

        def report_prompt(tokens: int) -> None:
            outbox.put_nowait(PromptSize(tokens))

        async with (
            aclosing(mailbox.inputs()) as inputs,
            aclosing(model.run(Call(request, inputs, start.emitted, report_prompt))) as chunks,
        ):
            async for fields in chunks:
                chunk = Payload({"turn": request.need("turn", int), **fields})
                outbox.put_nowait(chunk)
                await mailbox.sent(chunk)
        outbox.put_nowait(None)
