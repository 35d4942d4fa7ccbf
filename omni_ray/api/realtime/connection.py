"""Joins a session to its socket, and does the work that it asks for."""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable
from contextlib import aclosing, suppress
from itertools import count

from starlette.websockets import WebSocket, WebSocketDisconnect

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import PIECE
from omni_ray.api.realtime.jobs import Run, perform
from omni_ray.api.realtime.lookups import looked_up
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.wire import Refusal, read_event
from omni_ray.errors import ClientStalled, ContextTooLong, OmniError, TooLarge
from omni_ray.pipeline import Job
from omni_ray.runtime.streams import stop

# Serve takes in whatever a client sends, so the only bound on that is ours.
INBOX_BYTES, MESSAGE_BYTES = 2**25, 256
NORMAL, POLICY, INTERNAL = 1000, 1008, 1011  # close codes
LAST_WORDS_SECONDS = 5


class RealtimeConnection:
    def __init__(self, socket: WebSocket, context: RequestContext, session: Session) -> None:
        self._socket = socket
        self._context = context
        self._limits = context.service.args.limits
        self._session = session
        self._inbox: deque[bytes] = deque()
        self._unread = 0
        self._tasks: dict[Run, asyncio.Task[None]] = {}
        self._turns = count()
        self._changed = asyncio.Event()
        self._active = time.monotonic()
        self._broken: asyncio.Future[None] = asyncio.Future()

    async def serve(self) -> None:
        """Returns once the socket has closed and all work has stopped."""
        jobs = (self._read(), self._obey(), self._write(), self._watch())
        loops = [self._broken, *map(asyncio.create_task, jobs)]
        try:
            done, _ = await asyncio.wait(loops, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await stop(*loops, *self._tasks.values())
        try:
            done.pop().result()
        except WebSocketDisconnect:
            pass
        except Exception as cause:
            await self._hang_up(self._context.fail(cause))

    async def _read(self) -> None:
        """Always waiting: under Serve, nothing else learns that the client has gone."""
        while (message := await self._socket.receive())["type"] != "websocket.disconnect":
            self._inbox.append(message.get("bytes") or (message.get("text") or "").encode())
            self._unread += len(self._inbox[-1]) + MESSAGE_BYTES
            if self._unread > INBOX_BYTES:
                raise TooLarge(f"the client is over {INBOX_BYTES} bytes ahead of the server")
            self._wake()

    async def _obey(self) -> None:
        session, depth = self._session, self._limits.json_depth
        while True:
            await self._until(
                lambda: not (session.outbox or session.busy) and bool(session.behind or self._inbox)
            )
            if session.behind:
                session.listen()
            else:
                self._unread -= len(message := self._inbox.popleft()) + MESSAGE_BYTES
                if len(message) < PIECE:
                    event = read_event(message, depth)
                else:
                    event = await asyncio.to_thread(read_event, message, depth)
                session.receive(await looked_up(event, self._context, session.duplex))
            self._follow()
            await asyncio.sleep(0)

    async def _write(self) -> None:
        outbox = self._session.outbox
        while True:
            await self._until(lambda: bool(outbox))
            while outbox:
                await self._socket.send_text(json.dumps(outbox.popleft(), separators=(",", ":")))
            self._wake()

    async def _watch(self) -> None:
        patience = self._limits.idle_seconds
        while True:
            left = self._active + patience - time.monotonic()
            if left <= 0 and all(run.idle for run in self._tasks):
                raise Refusal("session_expired", f"the session was idle for {patience:g} s")
            await asyncio.sleep(left if left > 0 else patience)

    def _follow(self) -> None:
        """Starts the runs that the session lists, and stops the others."""
        runs = self._session.runs
        for run, task in self._tasks.items():
            if run not in runs and not (run.ended or task.cancelling()):
                task.cancel()
        for run in runs:
            if run not in self._tasks:
                task = self._tasks[run] = asyncio.create_task(self._run(run))
                task.add_done_callback(self._forget)
        self._wake()

    async def _run(self, run: Run) -> None:
        turn = next(self._turns)
        job = Job(f"{self._context.id}/{turn}", turn=turn, spans=run.spans)
        try:
            async with aclosing(await perform(run.work, self._context.service, job)) as chunks:
                async for chunk in chunks:
                    run.chunks.append(chunk)
                    self._advance()
                    await self._until(lambda: not (self._session.outbox or run.held))
        except ContextTooLong as error:  # no failure yet: the session may forget old turns
            run.error = error
        except Exception as cause:
            run.error = self._context.fail(cause)
        run.ended = True
        self._advance()

    def _advance(self) -> None:
        try:
            self._session.advance()
            self._follow()
        except Exception as error:  # the session's state is unknown, so the line must close
            if not self._broken.done():
                self._broken.set_exception(error)

    def _forget(self, done: asyncio.Task[None]) -> None:
        self._tasks = {run: task for run, task in self._tasks.items() if task is not done}

    def _wake(self) -> None:
        self._active = time.monotonic()
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            await self._changed.wait()

    async def _hang_up(self, error: OmniError) -> None:
        self._session.outbox.error(error)
        code = NORMAL if isinstance(error, Refusal) else POLICY if error.status < 500 else INTERNAL
        with suppress(TimeoutError, ClientStalled, WebSocketDisconnect):
            async with asyncio.timeout(LAST_WORDS_SECONDS):
                while self._session.outbox:
                    await self._socket.send_json(self._session.outbox.popleft())
                await self._socket.close(code, error.code)
