"""Every family in bfloat16 on the pretend GPU, with its graphs."""

import pytest

from benchmarks.gpu_check.families import FAMILIES
from tests.device.serving import STREAMS, serving


@pytest.fixture(scope="module", params=FAMILIES)
def served(request, tmp_path_factory):
    with serving(request.param, tmp_path_factory.mktemp("model")) as served:
        yield served


async def test_it(served):
    import collections

    steps = await served.copies()
    print(served.graphs, vars(served.probes))
    for stage, each in steps.items():
        for k, v in collections.Counter(
            tuple(collections.Counter(c).items()) for c in each
        ).items():
            print(stage, v, k)
