"""Admission control: the config's limits, or else the streams that the stages say will fit.

Keys share those slots by a dynamic threshold, as a switch's ports share its buffer: a key may hold
only a multiple of what is still free. So a busy key gets most of an idle server, and busy keys tend
to equal shares.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from omni_ray.api.keys import ClientKey
from omni_ray.api.rate_limits import RateLimited
from omni_ray.api.service import Service
from omni_ray.errors import Overloaded
from omni_ray.runtime.capacity import UNPLANNED, Capacity
from omni_ray.runtime.metrics import ACTIVE_STREAMS, SESSIONS, Metric
from omni_ray.stages import StageName

logger = logging.getLogger(__name__)
REFRESH_SECONDS = 5
FIRST_WAIT_SECONDS = 1  # for the stages' first answer, so that no burst gets in ahead of it
HELD_PER_FREE = 3  # a key may hold so many slots for each one that is free
RESERVED_SHARE = 8  # up to an eighth of the slots are kept for keys that hold none, one for each


@dataclass
class Slots:
    kind: str
    explicit: int | None  # the config's limit
    gauge: Metric
    held: Counter[str | None] = field(default_factory=Counter)  # by the key's name; no zeros

    @property
    def taken(self) -> int:
        return self.held.total()


class Admission:
    """One gateway's slots. While requests come, it follows the stages as they scale."""

    def __init__(self, service: Service) -> None:
        self._service = service
        requests, sessions = service.args.limits.explicit
        self.requests = Slots("requests", requests, ACTIVE_STREAMS)
        self.sessions = Slots("sessions", sessions, SESSIONS)
        self._capacity = UNPLANNED
        self._reports: dict[StageName, tuple[Capacity, int]] = {}  # with the count of replicas
        self._refresh: asyncio.Task[None] | None = None
        self._is_first = True
        self._asked_at: float | None = None
        for slots in (self.requests, self.sessions):
            service.metrics.record(slots.gauge, 0)  # or an idle gateway would have no sample

    @asynccontextmanager
    async def slot(self, slots: Slots, key: ClientKey | None = None) -> AsyncIterator[None]:
        """Hold a slot, or raise `Overloaded` if none is free for this key."""
        name = key.name if key else None
        if slots.explicit is None:
            await self._keep_fresh()
        if key:
            limit = key.limits.requests if slots is self.requests else key.limits.sessions
            if limit and slots.held[name] >= limit:
                raise RateLimited(f"this key's limit is {limit} {slots.kind} at once")
        if slots.explicit is None and self._capacity.streams:
            streams = self.requests.held + self.sessions.held  # which share the same caches
            self._check_room(streams, self._capacity.streams, "streams", name)
        self._check_room(slots.held, self._capacity.admitted(slots.explicit), slots.kind, name)
        self._count(slots, name, 1)
        try:
            yield
        finally:
            self._count(slots, name, -1)

    def _check_room(
        self, held: Counter[str | None], size: int, kind: str, name: str | None
    ) -> None:
        if (free := size - held.total()) <= 0:
            raise Overloaded(f"the server is busy with {held.total()} {kind}; try again soon")
        if held[name] and (others := self._service.keys.names - {name}):
            reserved = min(len(others - held.keys()), max(size // RESERVED_SHARE, 1))
            if held[name] >= HELD_PER_FREE * (free - reserved):
                problem = f"this key has {held[name]} {kind}, and the rest are kept for other keys"
                raise Overloaded(f"{problem}; try again soon")

    def _count(self, slots: Slots, name: str | None, change: int) -> None:
        slots.held += Counter({name: change})  # which drops a count of zero
        self._service.metrics.record(slots.gauge, slots.taken)

    async def _keep_fresh(self) -> None:
        is_stale = time.monotonic() - (self._asked_at or 0) >= REFRESH_SECONDS
        if not self._refresh or (self._refresh.done() and is_stale):
            self._refresh = asyncio.create_task(self._ask_stages())
        if self._is_first:
            await asyncio.wait([self._refresh], timeout=FIRST_WAIT_SECONDS)
            self._is_first = False

    async def _ask_stages(self) -> None:
        pipeline, since, self._asked_at = self._service.pipeline, self._asked_at, time.monotonic()
        # A question is traffic to Serve, and would keep an idle stage from scaling to zero.
        in_use = [stage for stage, at in pipeline.last_called.items() if since and at >= since]
        for stage, report in (await pipeline.health(in_use if since else None)).items():
            if report["status"] == "ok":  # one that is down keeps its last figures
                capacity = Capacity(**report["capacity"]) if "capacity" in report else UNPLANNED
                self._reports[stage] = capacity, max(report.get("replicas", 1), 1)
        reports, gateways = list(self._reports.values()), 1
        if any(capacity != UNPLANNED for capacity, _ in reports):
            gateways = await asyncio.to_thread(self._service.count_gateways)
        capacity = Capacity.least([each.share(replicas, gateways) for each, replicas in reports])
        if capacity.streams != self._capacity.streams:
            logger.info("the stages' caches hold %s streams for this gateway", capacity.streams)
        self._capacity = capacity
