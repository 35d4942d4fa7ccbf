"""Connects a `Session` to its WebSocket, and runs the pipeline jobs that it lists."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from itertools import count

from starlette.websockets import WebSocket, WebSocketDisconnect

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import PIECE
from omni_ray.api.keys import REREAD_SECONDS
from omni_ray.api.realtime.jobs import AnyJob, DuplexRequest, ReplyRequest, start_job
from omni_ray.api.realtime.lookups import run_async_checks
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.wire import RealtimeError, read_event
from omni_ray.errors import ClientStalled, ContextTooLong, OmniError, ShuttingDown, TooLarge
from omni_ray.runtime.streams import stop

# Serve takes in whatever a client sends, so the only bound on that is ours.
INBOX_BYTES, MESSAGE_BYTES = 2**25, 256
NORMAL, GOING_AWAY, POLICY, INTERNAL = 1000, 1001, 1008, 1011  # close codes
CLOSE_TIMEOUT_SECONDS = 5


class RealtimeConnection:
    """All of a session's I/O. A client that reads slowly holds up its own events and jobs."""

    def __init__(self, socket: WebSocket, context: RequestContext, session: Session) -> None:
        self._socket = socket
        self._context = context
        self._limits = context.service.args.limits
        self._session = session
        self._inbox: deque[bytes] = deque()
        self._inbox_bytes = 0
        self._tasks: dict[AnyJob, asyncio.Task[None]] = {}
        self._job_numbers = count()
        self._timer: asyncio.TimerHandle | None = None
        self._changed = asyncio.Event()
        self._last_active = time.monotonic()
        self._fatal_error: asyncio.Future[None] = asyncio.Future()

    async def serve(self) -> None:
        """Run until the socket has closed and every job has stopped."""
        coroutines = (
            self._receive(),
            self._dispatch(),
            self._send(),
            self._idle_timeout(),
            self._watch_key(),
            self._drain(),
        )
        loops = [self._fatal_error, *map(asyncio.create_task, coroutines)]
        try:
            done, _ = await asyncio.wait(loops, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._set_timer(None)
            await stop(*loops, *self._tasks.values())
            self._session.close()
        try:
            done.pop().result()
        except WebSocketDisconnect:
            pass
        except Exception as cause:
            await self._close_with(self._context.fail(cause))

    async def _receive(self) -> None:
        """Read the socket without pause: under Serve, nothing else detects a disconnect."""
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            self._inbox.append(message.get("bytes") or (message.get("text") or "").encode())
            self._inbox_bytes += len(self._inbox[-1]) + MESSAGE_BYTES
            if self._inbox_bytes > INBOX_BYTES:
                raise TooLarge(f"the client is over {INBOX_BYTES} bytes ahead of the server")
            self._notify()

    async def _dispatch(self) -> None:
        session, depth = self._session, self._limits.json_depth
        while True:
            await self._until(lambda: session.ready and (session.has_audio or bool(self._inbox)))
            if session.has_audio:
                session.process_audio()
            else:
                message = self._inbox.popleft()
                self._inbox_bytes -= len(message) + MESSAGE_BYTES
                if len(message) < PIECE:
                    event = read_event(message, depth)
                else:
                    event = await asyncio.to_thread(read_event, message, depth)
                session.receive(await run_async_checks(event, self._context, session.duplex))
            self._reconcile_jobs()
            await asyncio.sleep(0)

    async def _send(self) -> None:
        outbox = self._session.outbox
        while True:
            await self._until(lambda: bool(outbox))
            while outbox:
                await self._socket.send_text(json.dumps(outbox.popleft(), separators=(",", ":")))
            self._notify()

    async def _idle_timeout(self) -> None:
        timeout = self._limits.idle_seconds
        while True:
            left = self._last_active + timeout - time.monotonic()
            if left <= 0 and all(job.waits_for_client for job in self._tasks):
                raise RealtimeError("session_expired", f"the session was idle for {timeout:g} s")
            await asyncio.sleep(left if left > 0 else timeout)

    async def _watch_key(self) -> None:
        """A session has no other end that would keep it from outliving its key."""
        while True:
            await asyncio.sleep(REREAD_SECONDS)
            self._context.recheck_key()

    async def _drain(self) -> None:
        """When the server stops, end the session between two turns."""
        drain, session = self._context.service.drain, self._session
        await drain.begun.wait()
        async with drain.deadline():
            await self._until(lambda: not (session.in_turn or session.outbox))
        raise ShuttingDown("the server is shutting down; connect again")

    def _reconcile_jobs(self) -> None:
        """Start the jobs that the session lists, and cancel the others."""
        jobs = self._session.jobs
        for job, task in self._tasks.items():
            if job not in jobs and not (job.done or task.cancelling()):
                task.cancel()
        for job in jobs:
            if job not in self._tasks:
                task = self._tasks[job] = asyncio.create_task(self._run(job))
                task.add_done_callback(self._remove_task)
        self._set_timer(self._session.wake_at)
        self._notify()

    def _set_timer(self, wake_at: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        if wake_at is not None:
            delay = wake_at - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(delay, self._advance)

    async def _run(self, job: AnyJob) -> None:
        number, service = next(self._job_numbers), self._context.service
        name = f"{self._context.id}/{number}"
        identity = replace(self._context.job(), id=name, turn=number, spans=job.spans)
        identity = replace(identity, usage=job.own_usage or identity.usage)
        try:
            if (key := self._context.key) and isinstance(job.request, ReplyRequest | DuplexRequest):
                service.rates.check(key, "tokens")
            async with aclosing(await start_job(job.request, service, identity)) as chunks:
                async for chunk in chunks:
                    job.chunks.append(chunk)
                    self._advance()
                    await self._until(lambda: not (self._session.outbox or job.paused))
        except ContextTooLong as error:  # no failure yet: the session may evict old turns
            job.error = error
        except Exception as cause:
            job.error = self._context.fail(cause)
        job.done = True
        self._advance()

    def _advance(self) -> None:
        try:
            self._session.advance()
            self._reconcile_jobs()
        except Exception as error:  # the session's state is unknown, so the socket must close
            if not self._fatal_error.done():
                self._fatal_error.set_exception(error)

    def _remove_task(self, done: asyncio.Task[None]) -> None:
        self._tasks = {job: task for job, task in self._tasks.items() if task is not done}

    def _notify(self) -> None:
        self._last_active = time.monotonic()
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            await self._changed.wait()

    async def _close_with(self, error: OmniError) -> None:
        self._session.outbox.error(error)
        failure = POLICY if error.status < 500 else INTERNAL
        code = NORMAL if isinstance(error, RealtimeError) else failure
        if isinstance(error, ShuttingDown):
            code = GOING_AWAY
        with suppress(TimeoutError, ClientStalled, WebSocketDisconnect):
            async with asyncio.timeout(CLOSE_TIMEOUT_SECONDS):
                while self._session.outbox:
                    await self._socket.send_json(self._session.outbox.popleft())
                await self._socket.close(code, error.code)
