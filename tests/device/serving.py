"""Loads a tiny family onto the pretend GPU, and watches its steps."""

from collections import defaultdict
from contextlib import contextmanager
from unittest import mock

from benchmarks.gpu_check.families import FAMILIES
from benchmarks.gpu_check.loads import Load
from benchmarks.gpu_check.probes import Probes
from benchmarks.gpu_check.stages import WRITERS, Loaded
from omni_ray.runtime.activity import Activity
from tests.device.pretend import CPU, blocking_copies

STREAMS = 3


class Served:
    """`probes` counts what has happened since start-up, which captured `graphs`."""

    def __init__(self, name, folder, probes):
        family, options = FAMILIES[name], {"precision": "bfloat16", "max_batch": STREAMS}
        checkpoint = WRITERS[name](folder, "tiny", CPU)
        self.loaded, self.probes = Loaded(family, checkpoint, options, True, STREAMS), probes
        for plan in self.loaded.plans:
            self.loaded.load(plan)
        self.load, self.graphs = Load(self.loaded.pipeline, family.tiny), +probes.captured
        probes.captured.clear()
        probes.missed.clear()

    async def copies(self):
        """Run a load. Returns the blocking copies of each step, by stage."""
        hosts = {name: stage.host for name, stage in self.loaded.pipeline.stages.items()}
        names = {host.runtime.activity: name for name, host in hosts.items()}
        steps, step = defaultdict(list), Activity.step

        @contextmanager
        def counted(activity):
            with step(activity), blocking_copies() as copies:
                steps[names[activity]].append(copies)
                yield

        with mock.patch.object(Activity, "step", counted):
            await self.load.run(STREAMS, ragged=True)
        return steps


@contextmanager
def serving(name, folder):
    with Probes().installed() as probes:
        yield Served(name, folder, probes)
