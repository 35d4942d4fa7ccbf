"""The limits on requests and sessions, as they follow from what the stages report."""

import time
from contextlib import AsyncExitStack, suppress

import pytest

from omni_ray.api import admission
from omni_ray.api.admission import Admission
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.errors import Overloaded, StageUnavailable
from omni_ray.pipeline import Pipeline
from omni_ray.rpc.host import Host
from omni_ray.runtime.capacity import UNPLANNED, Capacity
from omni_ray.stages import STAGES, Runtime


class Replicas:
    def __init__(self, capacity, count=1):
        self.host, self.count = Host(Runtime("thinker", 1), {}, None, capacity), count

    async def health(self):
        if not self.count:
            raise StageUnavailable("it has no replica")
        return self.host.health() | {"replicas": self.count}


def gateway(stages, gateways=1, **limits):
    pipeline = Pipeline([], dict(zip(STAGES, stages, strict=False)))
    args = Args(asr="unused", limits=limits)
    return Admission(Service(pipeline, args, Signer("test"), count_gateways=lambda: gateways))


async def admitted(gate):
    """How many requests get in, and then how many sessions beside them."""
    async with AsyncExitStack() as held:
        for slots in (gate.requests, gate.sessions):
            with suppress(Overloaded):
                while True:
                    await held.enter_async_context(gate.slot(slots))
        return gate.requests.taken, gate.sessions.taken


@pytest.mark.parametrize(
    ("stages", "options", "expected"),
    [
        ([(UNPLANNED, 4)], {"gateways": 2}, (32, 32)),
        ([(Capacity(), 1), (Capacity(50, 16), 1), (Capacity(6), 1)], {}, (6, 0)),
        ([(Capacity(50, 16), 1)], {}, (32, 18)),
        ([(Capacity(900, 128), 1)], {}, (128, 128)),
        ([(Capacity(900, 128), 1), (UNPLANNED, 1)], {}, (32, 32)),
        ([(Capacity(6), 3), (Capacity(20), 1)], {"gateways": 2}, (9, 0)),
        ([(Capacity(6), 1)], {"requests": 32, "sessions": 3}, (32, 3)),
        ([(Capacity(6), 1)], {"requests": 2}, (2, 4)),
    ],
)
async def test_the_limits_follow_what_fits_unless_the_config_sets_them(stages, options, expected):
    gate = gateway([Replicas(*stage) for stage in stages], **options)
    assert await admitted(gate) == expected
    assert (gate.requests.taken, gate.sessions.taken) == (0, 0)


async def test_the_limits_follow_a_stage_that_scales_and_outlast_one_that_is_down(monkeypatch):
    monkeypatch.setattr(admission, "REFRESH_SECONDS", 0)
    gate = gateway([stage := Replicas(Capacity(5))])
    for stage.count, expected in ((1, 5), (3, 15), (0, 15)):
        gate._service.pipeline.last_called[STAGES[0]] = time.monotonic()
        await admitted(gate)  # which starts a refresh
        await gate._refresh
        assert await admitted(gate) == (expected, 0)
        await gate._refresh


async def test_a_stage_that_no_request_uses_is_asked_only_once(monkeypatch):
    monkeypatch.setattr(admission, "REFRESH_SECONDS", 0)
    gate = gateway([stage := Replicas(Capacity(5))])
    assert await admitted(gate) == (5, 0)
    stage.count = 3
    for _ in range(2):
        assert await admitted(gate) == (5, 0)
        await gate._refresh
