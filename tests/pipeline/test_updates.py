"""A gateway and replicas of different configs, as in a rolling update. tests/cluster has Ray's."""

import asyncio
from itertools import chain, repeat

import pytest

from omni_ray.config import Args
from omni_ray.errors import ModelNotLoaded, ModelRemoved
from omni_ray.in_process import LocalStage, _fetch
from omni_ray.models import load_stage, open_models, stages_of
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.rpc import retries
from omni_ray.rpc.host import Host
from omni_ray.rpc.inventory import Inventory
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Runtime
from tests.scripted import Mortal, collect, spoken
from tests.stamped import stamped_families


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(retries, "REMOVED_SECONDS", 0.1)


class Version:
    """A config's specs, and one replica of each of its stages."""

    def __init__(self, generation, **args):
        with stamped_families():
            models = open_models(Args(**args))
        self.generation, self.specs = generation, [model.spec for model in models]
        self.stages = {}
        for name in stages_of(models):
            runtime, inventory = Runtime(name, 1), Inventory.of(self.specs, generation)
            stage = self.stages[name] = LocalStage(runtime, {})
            stage.host = Host(runtime, load_stage(models, runtime), _fetch, inventory=inventory)

    def gateway(self, stages, timeout=60):
        return Pipeline(self.specs, stages, timeout, generation=self.generation)


class InTurn:
    """A stage whose calls go to these replicas in turn, and then all to the last."""

    def __init__(self, *replicas):
        self.replicas, self.check = chain(replicas, repeat(replicas[-1])), replicas[0].check
        self.calls = 0

    def connect(self, start):
        self.calls += 1
        return next(self.replicas).connect(start)


async def reply(gateway, name=None):
    spec = next(spec for spec in gateway.specs if name in (None, spec.name))
    chunks = await collect(gateway.using(spec).chat(Job(), {"conversation": "{}"}))
    return "".join(chunk.text for chunk in chunks)


async def speech(gateway, voice):
    return spoken(await collect(gateway.speak(Job(), stream_of([{"text": "Hi"}]), voice)))


async def test_each_gateway_keeps_its_own_default_on_replicas_of_the_other_order():
    old, new = Version(1, llm=["1", "2"]), Version(2, llm=["2", "1"])
    assert await reply(old.gateway(new.stages)) == "111"
    assert await reply(new.gateway(old.stages)) == "222"


async def test_a_new_model_is_waited_for_while_the_old_one_serves():
    old, new = Version(1, llm="1"), Version(2, llm=["1", "2"])
    gateway = new.gateway({"thinker": (thinker := InTurn(old.stages["thinker"]))})
    waiting = asyncio.create_task(reply(gateway, "llm-2"))
    while thinker.calls < 2 * retries.IN_ALL:  # refusals do not count as deaths
        assert not waiting.done()
        await asyncio.sleep(0.01)
    assert await reply(gateway) == "111"
    thinker.replicas = repeat(new.stages["thinker"])
    assert await waiting == "222"


async def test_the_wait_ends_with_the_name_of_the_model():
    old, new = Version(1, tts="1"), Version(2, tts=["2", "1"])
    vocoder = InTurn(new.stages["vocoder"])
    gateway = new.gateway({**old.stages, "vocoder": vocoder}, timeout=0.2)
    with pytest.raises(ModelNotLoaded, match=r"'tts-2@\w+' is not loaded yet"):
        await speech(gateway, Voice("ann"))
    assert vocoder.calls == 0


async def test_a_removed_model_serves_while_an_old_replica_has_it_and_then_fails():
    old, new = Version(1, llm=["1", "2"]), Version(2, llm="2")
    thinker = InTurn(new.stages["thinker"], old.stages["thinker"], new.stages["thinker"])
    gateway = old.gateway({"thinker": thinker}, timeout=10**6)
    assert await reply(gateway) == "111"
    with pytest.raises(ModelRemoved, match="llm-1"):
        await reply(gateway)
    assert await reply(gateway, "llm-2") == "222"


@pytest.mark.parametrize("change", [{"model": "2"}, {"revision": "next"}])
async def test_a_call_never_resumes_on_another_checkpoint_of_the_same_name(change):
    entry = {"model": "1", "name": "brain"}
    old, new = Version(1, llm=entry), Version(2, llm=entry | change)
    spare, changed = old.stages["thinker"], new.stages["thinker"]
    assert (
        await reply(old.gateway({"thinker": InTurn(Mortal(spare, [1]), changed, spare)})) == "111"
    )
    with pytest.raises(ModelRemoved):
        await reply(old.gateway({"thinker": InTurn(Mortal(spare, [1]), changed)}))
    assert not changed.host._models["chat"].calls


async def test_a_call_resumes_on_the_same_checkpoint_with_other_options():
    old, new = Version(1, llm="1"), Version(2, llm=["2", {"model": "1", "threads": 2}])
    thinker = InTurn(Mortal(old.stages["thinker"], [1]), new.stages["thinker"])
    assert await reply(old.gateway({"thinker": thinker})) == "111"


async def test_one_checkpoints_latents_never_reach_anothers_vocoder():
    old, new = (Version(n, tts={"model": str(n), "name": "voice"}) for n in (1, 2))
    vocoder = InTurn(old.stages["vocoder"], new.stages["vocoder"])
    assert await speech(new.gateway({**new.stages, "vocoder": vocoder}), Voice("ann")) == [220]


@pytest.mark.parametrize(
    ("voice", "number", "calls"), [("ann", 110, 1), ("bo", 111, 2), ("ann+bo", 119, 2)]
)
async def test_a_new_voice_is_waited_for_as_a_new_model_is(voice, number, calls):
    old, new = Version(1, tts="1"), Version(2, tts={"model": "1", "voices": ["ann", "bo"]})
    stages = {name: InTurn(old.stages[name], new.stages[name]) for name in old.stages}
    assert await speech(new.gateway(stages), Voice(voice)) == [number]
    assert [stage.calls for stage in stages.values()] == [calls, calls]
