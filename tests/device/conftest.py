"""`make test-device` runs this folder in its own process, as the pretend device changes torch."""

import pytest

from omni_ray.runtime import device, graphs, memory
from tests.device.pretend import DEVICE, PretendRecorder

# Every capture runs its step twice, so leave out the sizes that tiny requests never reach.
FEWER_GRAPHS = {
    "engines.torch.tuning.GRAPHED_TOKENS": 8,
    "models.common.speech.solver.GRAPH_KEYS": (512,),
    "models.common.speech.solver.GRAPH_ROWS": (1, 3),
}


@pytest.fixture(scope="package", autouse=True)
def _pretend_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "open_gpu", lambda runtime: DEVICE)
        patch.setattr(memory, "gpu_bytes", lambda: 80 * memory.GIB)
        patch.setitem(graphs.RECORDERS, DEVICE.type, PretendRecorder)
        for name, value in FEWER_GRAPHS.items():
            patch.setattr(f"omni_ray.{name}", value)
        yield
