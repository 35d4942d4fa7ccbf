"""Connects a `Session` to its socket, and runs the pipeline jobs that it lists."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import replace
from itertools import count

from starlette.websockets import WebSocket

from omni_ray.api.context import RequestContext
from omni_ray.api.realtime.jobs import AnyJob, DuplexRequest, ReplyRequest, start_job
from omni_ray.api.realtime.lookups import run_async_checks
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.wire import EventTypes, Outbox, ParsedEvent, ServerEvent, parse_event
from omni_ray.api.schemas.events import EVENTS
from omni_ray.api.sockets import Loop, SocketConnection, Transport, WebSocketTransport
from omni_ray.errors import ContextTooLong, OmniError
from omni_ray.runtime.streams import stop


class RealtimeConnection(SocketConnection):
    """All of a session's I/O. A client that reads slowly holds up its own events and jobs."""

    event_types: EventTypes = EVENTS

    def __init__(
        self, socket: WebSocket | Transport, context: RequestContext, session: Session
    ) -> None:
        transport = WebSocketTransport(socket) if isinstance(socket, WebSocket) else socket
        super().__init__(transport, context)
        self.session = session
        self.outbox: Outbox = session.outbox  # what the client is sent
        self._tasks: dict[AnyJob, asyncio.Task[None]] = {}
        self._job_numbers = count()
        self._timer: asyncio.TimerHandle | None = None
        self._fatal_error: Exception | None = None

    def loops(self) -> Iterable[Loop]:
        return self._dispatch(), self._send(), self._raise_fatal_error()

    @property
    def waits_for_client(self) -> bool:
        return all(job.waits_for_client for job in self._tasks)

    @property
    def in_turn(self) -> bool:
        return self.session.in_turn or bool(self.outbox)

    def last_events(self, error: OmniError | None) -> Iterable[ServerEvent]:
        if error:
            self.outbox.error(error)
        return self.outbox

    async def release(self) -> None:
        self._set_timer(None)
        await stop(*self._tasks.values())
        self.session.close()

    @property
    def has_input(self) -> bool:
        return self.has_message

    async def take_input(self) -> None:
        """Give the session the client's next message."""
        message, depth = self.take_message(), self.limits.json_depth
        await self.handle(await parse_event(message, depth, self.event_types))

    async def handle(self, event: ParsedEvent) -> None:
        self.session.receive(await run_async_checks(event, self.context, self.session.duplex))

    def advance(self) -> None:
        """Let the session act on a job's result or on the clock."""
        try:
            self.session.advance()
            self.on_session_changed()
        except Exception as error:  # the session's state is unknown, so the socket must close
            self._fatal_error = self._fatal_error or error
            self.notify()

    def on_session_changed(self) -> None:
        """Start the jobs that the session lists, and cancel the others."""
        jobs = self.session.jobs
        for job, task in self._tasks.items():
            if job not in jobs and not (job.done or task.cancelling()):
                task.cancel()
        for job in jobs:
            if job not in self._tasks:
                task = self._tasks[job] = asyncio.create_task(self._run(job))
                task.add_done_callback(self._remove_task)
        self._set_timer(self.session.wake_at)
        self.notify()

    async def _dispatch(self) -> None:
        session = self.session

        def can_go_on() -> bool:
            return session.ready and not self.outbox and (session.has_audio or self.has_input)

        while True:
            await self.until(can_go_on)
            if session.has_audio:
                session.process_audio()
            else:
                await self.take_input()
            self.on_session_changed()
            await asyncio.sleep(0)

    async def _send(self) -> None:
        while True:
            await self.until(lambda: bool(self.outbox))
            while self.outbox:
                await self.send_event(self.outbox.popleft())
            self.notify()

    async def _raise_fatal_error(self) -> None:
        await self.until(lambda: self._fatal_error is not None)
        assert self._fatal_error
        raise self._fatal_error

    def _set_timer(self, wake_at: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        if wake_at is not None:
            delay = wake_at - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(delay, self.advance)

    async def _run(self, job: AnyJob) -> None:
        number, context, service = next(self._job_numbers), self.context, self.context.service
        identity = replace(context.job(), id=f"{context.id}/{number}", turn=number, spans=job.spans)
        identity = replace(identity, usage=job.own_usage or identity.usage)
        try:
            if context.key and isinstance(job.request, ReplyRequest | DuplexRequest):
                service.rates.check(context.key, "tokens")
            async with aclosing(await start_job(job.request, service, identity)) as chunks:
                async for chunk in chunks:
                    job.chunks.append(chunk)
                    self.advance()
                    await self.until(lambda: not self.outbox and self.session.wants_more(job))
        except ContextTooLong as error:  # no failure yet: the session may evict old turns
            job.error = error
        except Exception as cause:
            job.error = context.fail(cause)
        job.done = True
        self.advance()

    def _remove_task(self, done: asyncio.Task[None]) -> None:
        self._tasks = {job: task for job, task in self._tasks.items() if task is not done}
