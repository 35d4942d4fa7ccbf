"""vLLM's own prefix cache hits through a call's audio, and the talker still gets its states."""

import numpy as np
import pytest

from tests.api.realtime.test_long_calls import hold_call
from tests.engines.vllm.test_engine import ending_engines
from tests.tiny.requests import OPTIONS

pytestmark = pytest.mark.timeout(1200)
TURNS, BLOCK = 8, 32


def test_a_late_turn_prefills_what_an_early_one_does(tiny_omni, monkeypatch):
    # A session cannot ask for this, and each engine has its own random numbers.
    monkeypatch.setattr("omni_ray.models.common.chat.TEMPERATURE", 0)
    omni = {"model": str(tiny_omni.folder), **OPTIONS}
    engine_args = {"enforce_eager": True, "block_size": BLOCK}
    with ending_engines():
        replies, costs = hold_call(omni | {"engine": "vllm", "engine_args": engine_args}, TURNS)
    expected, on_torch = hold_call(omni, TURNS)
    for ours, theirs in zip(costs[1:], on_torch[1:], strict=True):
        assert abs(ours["thinker"] - theirs["thinker"]) < BLOCK  # it shares only whole blocks
        assert ours["talker"] == theirs["talker"]
    assert costs[-2]["thinker"] < costs[1]["thinker"] + BLOCK < costs[-1]["thinker"]
    for ours, theirs in zip(replies, expected, strict=True):
        assert ours.text == theirs.text and ours.audio
        audio = [np.frombuffer(reply.audio, "<i2") for reply in (ours, theirs)]
        np.testing.assert_allclose(*audio, atol=8)
