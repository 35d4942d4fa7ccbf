"""Admission control: the config's limits, or else the streams that the stages say will fit."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from omni_ray.api.service import Service
from omni_ray.errors import Overloaded
from omni_ray.runtime.capacity import UNPLANNED, Capacity
from omni_ray.runtime.metrics import ACTIVE_STREAMS, SESSIONS, Metric
from omni_ray.stages import StageName

logger = logging.getLogger(__name__)
REFRESH_SECONDS = 5
FIRST_WAIT_SECONDS = 1  # for the stages' first answer, so that no burst gets in ahead of it


@dataclass
class Slots:
    kind: str
    explicit: int | None  # the config's limit
    gauge: Metric
    taken: int = 0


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

    @asynccontextmanager
    async def slot(self, slots: Slots) -> AsyncIterator[None]:
        """Hold a slot, or raise `Overloaded` if none is free."""
        if slots.explicit is None:
            await self._keep_fresh()
            streams = self.requests.taken + self.sessions.taken  # which share the same caches
            if self._capacity.streams and streams >= self._capacity.streams:
                raise Overloaded(f"the server is busy with {streams} streams; try again soon")
        if slots.taken >= self._capacity.admitted(slots.explicit):
            raise Overloaded(f"the server is busy with {slots.taken} {slots.kind}; try again soon")
        self._count(slots, 1)
        try:
            yield
        finally:
            self._count(slots, -1)

    def _count(self, slots: Slots, change: int) -> None:
        slots.taken += change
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
