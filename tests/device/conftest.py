"""`make test-device` runs this folder in its own process, as the pretend device cannot be undone."""

import pytest

from omni_ray.runtime import device, graphs, memory
from tests.device.pretend import DEVICE, PretendRecorder


@pytest.fixture(scope="package", autouse=True)
def _pretend_gpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "open_gpu", lambda runtime: DEVICE)
        patch.setattr(memory, "gpu_bytes", lambda: 80 * memory.GIB)
        patch.setitem(graphs.RECORDERS, DEVICE.type, PretendRecorder)
        yield
