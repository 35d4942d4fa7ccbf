import time
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from tests.mock_hub import mock_hub


@pytest.fixture
def hub(tmp_path, waits):
    with mock_hub(tmp_path) as hub:
        yield hub


@pytest.fixture
def waits(monkeypatch):
    """The waits between retries, which pass on a clock of their own."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept), time=time.time)
    monkeypatch.setattr("omni_ray.checkpoint.hub.time", clock)
    return slept


@pytest.fixture
def go_offline(hub, monkeypatch):
    return lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
