"""A failure detector: pings a stage's replicas, and suspects those that stop answering.

Ray takes many seconds to declare a node dead. Where there is a spare, we do not wait for that.
"""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ray.exceptions import RayError

logger = logging.getLogger("ray.serve")
TICK = 0.1
LINGER = 2  # seconds of watching after the last call
# Each false alarm doubles the timeout for so long, or a busy cluster would keep moving streams.
WARY_SECONDS, MOST_DOUBLINGS = 300, 5


class FailureDetector:
    """One gateway's view of one stage. It pings only while there are calls and a spare."""

    def __init__(self) -> None:
        self.routable: Mapping[str, Any] = {}  # the router keeps this, perhaps on its own thread
        self.has_had_replicas = False
        self.suspects: frozenset[str] = frozenset()
        self.dead: frozenset[str] = frozenset()  # the suspects whose loss Ray has confirmed
        self.timeout = 0.4
        self._known: dict[str, Any] = {}  # also those that are draining
        self._calls: dict[Callable[[str], None], Callable[[], str | None]] = {}
        self._pings: dict[str, tuple[float, asyncio.Task[None]]] = {}
        self._answered: dict[str, float] = {}  # when the ping that each last answered was sent
        self._false_alarms: deque[float] = deque(maxlen=MOST_DOUBLINGS)
        self._watching: asyncio.Task[None] | None = None
        self._until = 0.0

    @contextmanager
    def watching(
        self, replica: Callable[[], str | None], alarm: Callable[[str], None]
    ) -> Iterator[None]:
        """Watch for a call. `replica` gives the one that took it; `alarm` gets each suspect."""
        self._calls[alarm] = replica
        self.wake()
        try:
            yield
        finally:
            del self._calls[alarm]

    def is_suspected(self, replica: str) -> bool:
        self.wake()
        return replica in self.suspects or replica not in self.routable

    def wake(self) -> None:
        self._until = time.monotonic() + LINGER
        if not self._watching or self._watching.done():
            self._watching = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while self._calls or time.monotonic() < self._until:
            self._update()
            for name, replica in self._known.items():
                if name not in self._pings and (len(self._known) > 1 or name in self.suspects):
                    now = time.monotonic()
                    self._pings[name] = now, asyncio.create_task(self._ping(name, replica, now))
            await asyncio.sleep(TICK)
            recent = [at for at in self._false_alarms if time.monotonic() - at < WARY_SECONDS]
            timeout = self.timeout * 2 ** len(recent) - 1.5 * TICK  # less the delay of the ticks
            # Only another replica's answer shows that the silence is not our own.
            latest = max(self._answered.values(), default=0)
            for name, (sent, _) in list(self._pings.items()):
                if latest - sent > timeout:
                    self._suspect(name)

    def _update(self) -> None:
        in_use = {replica() for replica in self._calls.values()}
        kept = {name: replica for name, replica in self._known.items() if name in in_use}
        self._known = kept | dict(self.routable)
        self.suspects = self.suspects.intersection(self._known)
        self.dead &= self.suspects
        self._answered = {k: sent for k, sent in self._answered.items() if k in self._known}
        for name in self._pings.keys() - self._known:
            self._pings.pop(name)[1].cancel()

    async def _ping(self, name: str, replica: Any, sent: float) -> None:
        try:
            await replica.get_queue_len(deadline_s=self.timeout)
        except RayError:
            self.dead |= {name}
            self._suspect(name)
        else:
            self._answered[name] = sent
            if name in self.suspects:
                self.suspects -= {name}
                self._false_alarms.append(time.monotonic())
        self._pings.pop(name, None)

    def _suspect(self, name: str) -> None:
        if name not in self.suspects:
            logger.warning("the replica %s does not answer", name)
            self.suspects |= {name}
            for alarm in list(self._calls):
                alarm(name)


_detectors: dict[str, FailureDetector] = defaultdict(FailureDetector)


def detector_for(stage: str) -> FailureDetector:
    """The detector that the gateway and its router share. A process serves one application."""
    return _detectors[stage]
