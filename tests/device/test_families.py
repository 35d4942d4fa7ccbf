"""Every family in bfloat16 on the pretend GPU, with its graphs."""

import asyncio
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

from benchmarks.gpu_check.families import FAMILIES
from benchmarks.gpu_check.loads import Load
from benchmarks.gpu_check.probes import Probes
from benchmarks.gpu_check.stages import Loaded, write_checkpoint
from omni_ray.runtime.activity import Activity
from tests.device.pretend import CPU, blocking_copies

STREAMS = 3
OPTIONS = {"precision": "bfloat16", "max_batch": 4}


@dataclass
class Served:
    loaded: Loaded
    load: Load
    probes: Probes
    captured: int = 0  # at start
    copies: dict = field(default_factory=dict)


@pytest.fixture(scope="module", params=FAMILIES)
def served(request, tmp_path_factory):
    family = FAMILIES[request.param]
    checkpoint = write_checkpoint(family, "tiny", tmp_path_factory.mktemp("model"), CPU)
    with Probes().installed() as probes:
        loaded = Loaded(family, checkpoint, OPTIONS, True, STREAMS)
        for plan in loaded.plans:
            loaded.load(plan)
        yield Served(loaded, Load(loaded.pipeline, family.tiny), probes, probes.captured.total())


async def test_it(served, monkeypatch):
    import collections, threading
    seen = collections.Counter()
    step = Activity.step
    @contextmanager
    def counted(self):
        with step(self), blocking_copies() as copies:
            yield
        seen[threading.current_thread().name, tuple(collections.Counter(copies).items())] += 1
    monkeypatch.setattr(Activity, "step", counted)
    served.probes.errors = {}
    print(await served.load.run(3, ragged=True), vars(served.probes))
    for k, v in seen.items(): print(v, k)
