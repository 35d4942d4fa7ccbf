"""A pytest plugin that marks each test by its cost, and spreads the tests over xdist's workers."""

import gc
from itertools import cycle

import pytest

# A file that imports one of these, from tests.cluster.nodes or tests.e2e.servers, starts Ray.
RAY_LAUNCHERS = {"cluster", "serve_run", "started"}
# Ray cannot make this folder, so it fails at once, with the name in its error.
NO_RAY = "/dev/null/a-test-that-starts-Ray-needs-pytest.mark.ray"
# A test is heavy if it needs one of these, directly or through another fixture.
HEAVY_FIXTURES = {"pipeline", "tiny_omni", "tiny_cosy", "tiny_mini", "tiny_seal"}
# So is a file in one of these folders that imports a real checkpoint's name from tests.support.
MODEL_FOLDERS = ("tests.models.", "tests.engines.")
REAL_CHECKPOINTS = {"ASR", "LLM", "TTS"}


@pytest.hookimpl(tryfirst=True)  # before `-m` and xdist read the marks
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("extended"):
            item.add_marker("slow")
        if RAY_LAUNCHERS.intersection(vars(item.module)):
            item.add_marker("ray")
        if HEAVY_FIXTURES.intersection(item.fixturenames) or _loads_real_weights(item.module):
            item.add_marker("heavy")
    if hasattr(config, "workerinput"):
        _group_for_xdist(items, config.workerinput["workercount"])


def _loads_real_weights(module):
    in_model_folder = module.__name__.startswith(MODEL_FOLDERS)
    return in_model_folder and not REAL_CHECKPOINTS.isdisjoint(vars(module))


def _group_for_xdist(items, workers):
    """Keep each file on one worker, for its fixtures, and put the longest work first.

    Files that start Ray are dealt into one group fewer than there are workers. That bounds
    memory, and leaves a worker to use the cores while the others wait for their servers.
    """
    selected = [item for item in items if not item.get_closest_marker("slow")]
    ray_files = {item.path for item in selected if item.get_closest_marker("ray")}
    heavy_files = {item.path for item in selected if item.get_closest_marker("heavy")}
    ray_groups = [f"ray{n}" for n in range(max(workers - 1, 1))]
    groups = dict(zip(sorted(ray_files), cycle(ray_groups)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups.get(item.path, item.module.__name__)))
    items.sort(key=lambda item: (item.path not in ray_files, item.path not in heavy_files))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector the imports: each full pass over them takes half a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # hypothesis and torch's tracer make objects by the million
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Stop a test without the `ray` mark, its fixtures and its children from starting Ray."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("ray"):
            patch.setenv("RAY_TMPDIR", NO_RAY)
        return (yield)
