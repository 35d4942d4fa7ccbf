"""Loads a tiny family onto the pretend GPU, watches its steps, and says what must hold of them."""

from collections import defaultdict
from contextlib import contextmanager
from unittest import mock

from benchmarks.gpu_check.families import FAMILIES
from benchmarks.gpu_check.loads import Load
from benchmarks.gpu_check.probes import Probes, distance
from benchmarks.gpu_check.stages import Loaded, writer
from omni_ray.runtime.activity import Activity
from tests.device.pretend import CPU, blocking_copies
from tests.support import until

STREAMS = 3
# In a step of a thinker or a talker. A prefill may also detect the language, or keep its states.
MOST_COPIES, MOST_IN_PREFILL = 2, 3


class Served:
    """A family in bfloat16. Its graphs are also run eagerly, to compare the two."""

    def __init__(self, name, folder, probes, options):
        family, options = FAMILIES[name], {"precision": "bfloat16", "max_batch": STREAMS, **options}
        self.loaded = Loaded(family, writer(family)(folder, "tiny", CPU), options, True, STREAMS)
        for plan in self.loaded.plans:
            self.loaded.load(plan)
        self.pipeline, self.load = self.loaded.pipeline, Load(self.loaded.pipeline, family.tiny)
        self.probes, self.captured_at_start = probes, +probes.captured
        self.copies = defaultdict(list)  # the blocking ones of each step, by stage
        self._held = set()  # stages whose next step waits for all the streams
        probes.errors = {}

    async def run_together(self):
        """Run streams of unlike lengths. They share batches, however the threads are scheduled."""
        self._held = {"thinker", "talker"}
        return await self.load.run(STREAMS, ragged=True)

    @contextmanager
    def watching(self):
        stages = {stage.host.runtime.activity: name for name, stage in self.pipeline.stages.items()}
        step = Activity.step

        @contextmanager
        def counted(activity):
            if stages[activity] in self._held:
                self._held.remove(stages[activity])
                until(lambda: activity._jobs >= STREAMS)
            with step(activity), blocking_copies() as copies:
                self.copies[stages[activity]].append(copies)
                yield

        def uncounted(*outputs):
            with blocking_copies():
                return distance(*outputs)

        with (
            mock.patch.object(Activity, "step", counted),
            mock.patch("benchmarks.gpu_check.probes.distance", uncounted),
            self.load.capped(),
        ):
            yield

    def assert_few_copies(self):
        for stage in {"thinker", "talker"}.intersection(self.pipeline.stages):
            assert any(self.copies[stage])
            for copies in self.copies[stage]:
                is_prefill = any(copy.endswith("Runner.prefill") for copy in copies)
                most = MOST_IN_PREFILL if is_prefill else MOST_COPIES
                assert len(copies) <= most, f"a step of the {stage} blocks on {copies}"

    def assert_graphs_equal_eager(self):
        assert not any(self.probes.errors.values()), f"graphs differ by {self.probes.errors}"

    def assert_sound(self):
        assert not self.probes.failed_batches
        assert +self.probes.captured == self.captured_at_start
        self.assert_few_copies()
        self.assert_graphs_equal_eager()


@contextmanager
def serving(name, folder, **options):
    with Probes().installed() as probes:
        served = Served(name, folder, probes, options)
        with served.watching():
            yield served
