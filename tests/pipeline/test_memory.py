"""However a request ends, its tensors are freed at once, with no help from the cycle collector.

On Ray, a tensor that waits for the collector is pinned in the object store.
"""

import gc
import weakref
from contextlib import aclosing, suppress

import numpy as np
import pytest

from omni_ray.errors import OmniError, ReferenceLost, StageLost, StageSilent
from omni_ray.pipeline import Job, Voice
from omni_ray.rpc.host import Host
from omni_ray.runtime.streams import in_order, numbered
from omni_ray.stages import Runtime
from tests import scripted
from tests.scripted import Mortal, Stages, settle


class Tensors:
    """A talker that knows which of its tensors are still alive."""

    def __init__(self):
        self.made = []

    async def talker(self, call):
        async for chunk in scripted.talker(call):
            self.made.append(weakref.ref(chunk["bulk"]["latent"]))
            yield chunk

    @property
    def alive(self):
        return sum(tensor() is not None for tensor in self.made)


def failing_vocoder(at, concurrent):
    async def decode(item):
        number, chunk = item
        if number == at:
            raise RuntimeError(len(chunk))
        return {"offset": number, "audio": np.zeros(1, "f4"), "sample_rate": 24_000}

    async def vocoder(call):
        async with aclosing(in_order(numbered(call.inputs, 0), decode, concurrent)) as chunks:
            async for chunk in chunks:
                yield chunk

    return vocoder


@pytest.fixture
def tensors(caplog):
    caplog.set_level("CRITICAL", "omni_ray")  # a captured record would hold its traceback
    gc.collect()
    gc.disable()
    yield Tensors()
    gc.enable()


async def listen(stages, audio_chunks=10**9):
    reply = stages.pipeline.chat(Job(), {"max_tokens": 40}, Voice("plain"))
    with suppress(OmniError):
        async with aclosing(reply):
            async for chunk in reply:
                if "audio" in chunk and not (audio_chunks := audio_chunks - 1):
                    break
    await settle()


async def check_freed(stages, tensors, audio_chunks=10**9):
    await listen(stages, audio_chunks)
    for script in stages.scripts.values():
        script.calls.clear()
    await settle()
    assert tensors.made and tensors.alive == 0


@pytest.mark.parametrize("audio_chunks", [1, 7, 10**9])
async def test_after_a_hang_up_or_the_end(tensors, audio_chunks):
    await check_freed(Stages(talker=tensors.talker), tensors, audio_chunks)


@pytest.mark.parametrize("stage", ["thinker", "talker", "vocoder"])
@pytest.mark.parametrize("error", [StageLost, StageSilent])
@pytest.mark.parametrize("lifetimes", [[5], [5, 0, 0, 0]], ids=["resumed", "given up"])
async def test_after_a_replica_dies(tensors, stage, error, lifetimes):
    stages = Stages(talker=tensors.talker)
    stages.clients[stage] = Mortal(stages.clients[stage], [9, *lifetimes], error)
    await check_freed(stages, tensors)


@pytest.mark.parametrize("concurrent", [1, 4])
async def test_after_a_model_raises(tensors, concurrent):
    await check_freed(
        Stages(talker=tensors.talker, vocoder=failing_vocoder(5, concurrent)), tensors
    )


async def test_after_a_tensor_is_lost(tensors):
    stages, fetches = Stages(talker=tensors.talker), iter(range(10**6))

    async def fetch(reference):
        if next(fetches) == 3:
            raise ReferenceLost("gone")
        return reference.handle

    models = {"speak": stages["vocoder"]}
    stages.clients["vocoder"].host = Host(Runtime("vocoder", 1), models, fetch)
    await check_freed(stages, tensors)
