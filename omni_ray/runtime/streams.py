"""Async streams that clean up after themselves: closing one ends all the work behind it."""

import asyncio
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Generator,
    Iterable,
)
from concurrent.futures import Executor
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")


async def stream_of(items: Iterable[T]) -> AsyncGenerator[T, None]:
    """An iterable as an async stream."""
    for item in items:
        yield item


async def until_none(queue: asyncio.Queue[T | None]) -> AsyncGenerator[T, None]:
    """A queue as an async stream, which None ends."""
    while (item := await queue.get()) is not None:
        yield item


async def numbered(source: AsyncIterable[T], first: int) -> AsyncIterator[tuple[int, T]]:
    """`enumerate` for an async stream."""
    async for item in source:
        yield first, item
        first += 1


async def stop(*tasks: asyncio.Future[Any]) -> None:
    """Cancel tasks, and wait until they have ended."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def background(
    work: Coroutine[Any, Any, None], failed: Callable[[Exception], object]
) -> AsyncIterator[None]:
    """Run `work` beside the block. Unlike a TaskGroup, this is safe inside a generator."""

    def report(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            failed(error)

    task = asyncio.create_task(work)
    task.add_done_callback(report)
    try:
        yield
    finally:
        await stop(task)
        del task  # its error may pass through this frame, and that would be a reference cycle


async def take(queue: asyncio.Queue[T | Exception]) -> T:
    """The next item of a queue, or raise it if it is an error."""
    item = await queue.get()
    try:
        if isinstance(item, Exception):
            raise item
        return item
    finally:
        del item  # an error's traceback holds this frame, which must not hold the error


def drain(queue: asyncio.Queue[Any]) -> None:
    """Empty a queue. An error left in one is a reference cycle, by way of its traceback."""
    while not queue.empty():
        queue.get_nowait()


async def in_order(
    source: AsyncIterable[T], work: Callable[[T], Coroutine[Any, Any, U]], at_once: int
) -> AsyncGenerator[U, None]:
    """Map over a stream, several items at once. A result never waits for a later input."""
    started: asyncio.Queue[asyncio.Task[U] | Exception | None] = asyncio.Queue()
    running: set[asyncio.Task[U]] = set()
    room = asyncio.Semaphore(at_once - 1)

    async def start() -> None:
        async for item in source:
            running.add(task := asyncio.create_task(work(item)))
            started.put_nowait(task)
            await room.acquire()
        started.put_nowait(None)

    try:
        async with background(start(), started.put_nowait):
            while task := await take(started):
                yield await task
                running.remove(task)
                room.release()
    finally:
        await stop(*running)
        # A failed task holds its error, whose traceback holds this frame.
        task = None
        running.clear()
        drain(started)


async def in_bursts(source: AsyncIterator[T], size: int, seconds: float) -> AsyncGenerator[T, None]:
    """Hold items back until there are so many, or one has waited so long. The first is not held."""
    held, wanted, due, clock = deque[T](), 1, 0.0, asyncio.get_running_loop().time
    coming = asyncio.ensure_future(anext(source))
    try:
        while True:
            await asyncio.wait([coming], timeout=due - clock() if held else None)
            has_ended = coming.done() and coming.exception() is not None
            if coming.done() and not has_ended:
                due = due if held else clock() + seconds
                held.append(coming.result())
                coming = asyncio.ensure_future(anext(source))
            if has_ended or len(held) >= wanted or clock() >= due:
                wanted = size
                while held:
                    yield held.popleft()
            if has_ended:
                with suppress(StopAsyncIteration):
                    coming.result()
                return
    finally:
        await stop(coming)
        held.clear()
        del coming  # its error's traceback holds this frame


async def merge(
    first: AsyncGenerator[T, None], second: AsyncGenerator[U, None]
) -> AsyncGenerator[T | U, None]:
    """Interleave two streams as their items come. Each runs at most one item ahead."""
    ready: asyncio.Queue[tuple[T | U, asyncio.Event] | Exception | None] = asyncio.Queue()

    async def read(source: AsyncGenerator[T | U, None]) -> None:
        async with aclosing(source):
            async for item in source:
                ready.put_nowait((item, taken := asyncio.Event()))
                await taken.wait()
        ready.put_nowait(None)

    async with (
        background(read(first), ready.put_nowait),
        background(read(second), ready.put_nowait),
    ):
        for _ in (first, second):
            while entry := await take(ready):
                entry[1].set()
                yield entry[0]


async def off_loop(steps: Generator[T, None, None], pool: Executor) -> AsyncGenerator[T, None]:
    """Run a blocking generator a step at a time, so that long jobs share the pool fairly."""

    def advance() -> list[T]:
        return next(([item] for item in steps), [])

    step = pool.submit(advance)
    try:
        while items := await asyncio.wrap_future(step):
            yield items[0]
            step = pool.submit(advance)
    finally:
        step.add_done_callback(lambda _: steps.close())
