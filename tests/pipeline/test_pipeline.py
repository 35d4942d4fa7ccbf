import asyncio
import itertools
from contextlib import aclosing
from functools import partial
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.errors import (
    BadPayload,
    GivenUp,
    ReferenceLost,
    StageFailed,
    StageLost,
    StageSilent,
    StageTimeout,
)
from omni_ray.in_process import LocalStage
from omni_ray.payload import Payload
from omni_ray.pipeline import Job, Voice
from omni_ray.rpc.caller import CallTarget, StageCaller
from omni_ray.rpc.host import Host
from omni_ray.rpc.protocol import CallInput, Start
from omni_ray.rpc.retries import FORGIVEN_SECONDS, RetryBudget
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Runtime
from tests import scripted
from tests.scripted import Mortal, Stages, collect, settle, spoken

VOICE = Voice("plain")


def chat(stages, count, job=None):
    return stages.pipeline.chat(job or Job(), {"max_tokens": count}, VOICE)


def windows(count):
    fields = ({"audio": np.zeros(n + 1, "f4"), "sample_rate": 16_000} for n in range(count))
    return stream_of(map(MappingProxyType, fields))


async def forever(call):
    await asyncio.Event().wait()
    yield


async def test_a_stage_gets_only_what_it_needs():
    stages = Stages()
    await collect(stages.pipeline.chat(Job(), {"conversation": "private"}, VOICE))
    common = {"task", "model", "generation", "seed", "turn", "priority"}
    assert set(stages["thinker"].calls[0].request) == common | {"conversation"}
    assert set(stages["talker"].calls[0].request) == common | {"voice", "speed", "words", "live"}
    assert set(stages["vocoder"].calls[0].request) == common | {"voice"}
    assert not stages["encoder"].calls


async def test_a_text_reply_visits_only_the_thinker():
    stages = Stages()
    await collect(stages.pipeline.chat(Job(), {}))
    assert [name for name, script in stages.scripts.items() if script.calls] == ["thinker"]


async def test_text_is_never_held_back_behind_audio():
    async with aclosing(chat(Stages(vocoder=forever), 500)) as chunks:
        texts = [(await anext(chunks))["text"] for _ in range(501)]
    assert "".join(texts).split() == [str(n) for n in range(500)]


async def test_stale_turns_and_repeated_offsets_are_dropped():
    async def muddled(call):
        for offset, turn in [(0, 4), (1, 3), (0, 4), (1, 4), (1, 4), (2, None)]:
            yield Payload(offset=offset, turn=turn, text=f"{offset}/{turn}")

    chunks = await collect(Stages(thinker=muddled).pipeline.chat(Job(turn=4), {}))
    assert [chunk["text"] for chunk in chunks] == ["0/4", "1/4", "2/None"]
    assert {chunk["turn"] for chunk in chunks} == {4}


async def test_a_chunk_without_an_offset_is_refused():
    async def careless(call):
        yield {"text": "all of it so far"}

    with pytest.raises(BadPayload, match="offset"):
        await collect(Stages(thinker=careless).pipeline.chat(Job(), {}))


async def test_a_slow_reader_stops_every_stage_and_loses_nothing():
    stages = Stages()
    text = stream_of([{"text": " ".join(map(str, range(300)))}])
    chunks = stages.pipeline.speak(Job(), text, VOICE)
    first = await anext(chunks)
    await settle()
    assert stages["vocoder"].made <= 6
    assert stages["talker"].made <= 16
    assert spoken([first, *await collect(chunks)]) == list(range(300))


async def test_long_input_is_read_no_faster_than_it_is_used():
    stages = Stages(thinker=forever)
    reading = asyncio.create_task(collect(stages.pipeline.transcribe(Job(), windows(1000), {})))
    await settle()
    assert 0 < stages["encoder"].made <= 10
    reading.cancel()
    await asyncio.wait([reading])
    assert stages.running == 0


async def test_a_reader_that_leaves_stops_every_stage():
    stages, before = Stages(), asyncio.all_tasks()
    async with aclosing(chat(stages, 10**9)) as chunks:
        while "audio" not in await anext(chunks):
            pass
        assert stages.running == 3
    assert stages.running == 0
    assert asyncio.all_tasks() == before


@pytest.mark.parametrize("stage", ["thinker", "talker", "vocoder"])
async def test_a_hung_stage_fails_by_name(stage):
    stages = Stages(timeout=0.5, **{stage: forever})
    with pytest.raises(StageTimeout, match=f"the {stage} made no progress"):
        await collect(chat(stages, 3))
    assert stages.running == 0


async def test_a_stage_that_waits_on_a_slow_source_is_not_hung():
    async def slow():
        for n in range(2):
            yield {"text": str(n)}
            await asyncio.sleep(1.5)

    assert spoken(await collect(Stages(timeout=0.6).pipeline.speak(Job(), slow(), VOICE))) == [
        0,
        1,
    ]


async def test_a_stage_gives_up_on_a_gateway_that_has_gone():
    host = Stages().clients["talker"].host
    request = Payload(task="speak", turn=0)
    with pytest.raises(StageTimeout, match="the gateway sent nothing"):
        await collect(host.run(Start("call", "request", request, (), CallInput(), timeout=0.05)))
    assert host.health()["calls"] == 0


async def test_missing_tensors_are_a_named_error_not_a_wait():
    async def forgetful(call):
        yield {"offset": 0}

    with pytest.raises(BadPayload, match="lacks the field 'bulk'"):
        await collect(chat(Stages(talker=forgetful), 3))


async def test_a_model_that_raises_fails_by_name_and_keeps_its_message():
    async def faulty(call):
        raise KeyError("the user's words")
        yield

    with pytest.raises(StageFailed, match=r"^the talker failed with KeyError$"):
        await collect(chat(Stages(talker=faulty), 3))


deaths = st.lists(st.integers(0, 80), max_size=2)


@given(st.integers(0, 100), deaths, deaths, deaths, st.sampled_from([StageLost, StageSilent]))
def test_a_reply_survives_deaths_anywhere(count, thinker, talker, vocoder, error):
    stages = Stages()
    for name, lifetimes in {"thinker": thinker, "talker": talker, "vocoder": vocoder}.items():
        stages.clients[name] = Mortal(stages.clients[name], lifetimes, error)
    chunks = asyncio.run(collect(chat(stages, count)))
    assert [int(n) for c in chunks for n in c.get("text", "").split()] == list(range(count))
    assert spoken(chunks) == list(range(count))


@given(st.integers(0, 100), deaths, deaths, st.sampled_from([StageLost, StageSilent]))
def test_a_transcript_survives_deaths_anywhere(count, encoder, thinker, error):
    stages = Stages()
    for name, lifetimes in {"encoder": encoder, "thinker": thinker}.items():
        stages.clients[name] = Mortal(stages.clients[name], lifetimes, error)
    chunks = asyncio.run(collect(stages.pipeline.transcribe(Job(), windows(count), {})))
    assert [int(chunk["text"]) for chunk in chunks] == list(range(1, count + 1))
    assert all(len(call.emitted) <= 1 for call in stages["thinker"].calls)


async def test_a_request_that_kills_every_replica_is_given_up():
    stages = Stages()
    stages.clients["talker"] = Mortal(stages.clients["talker"], [0] * 100)
    with pytest.raises(StageLost):
        await collect(chat(stages, 3))
    assert (len(stages["talker"].calls), len(stages["thinker"].calls)) == (3, 1)


@pytest.mark.parametrize("lost", [0, 5, 19])
async def test_a_lost_reference_reruns_its_producer(lost):
    gone = []

    async def fetch(reference):
        if not gone and reference.handle["latent"][0] == lost:
            gone.append(reference.handle)
        if any(reference.handle is handle for handle in gone):
            raise ReferenceLost("gone")
        return reference.handle

    stages = Stages()
    models = {"speak": scripted.Script(scripted.vocoder)}
    stages.clients["vocoder"].host = Host(Runtime("vocoder", 1), models, fetch)
    assert spoken(await collect(chat(stages, 20))) == list(range(20))
    assert lost in [len(call.emitted) for call in stages["talker"].calls[1:]]


async def test_a_tensor_that_will_never_come_is_made_again_once_its_producer_is_doubted():
    stages, first = Stages(), []

    async def fetch(reference):
        if not first:
            first.append(reference.handle)
            reference.suspected = lambda: True
        if reference.handle is first[0]:
            await asyncio.Event().wait()
        return reference.handle

    models = {"speak": scripted.Script(scripted.vocoder)}
    stages.clients["vocoder"].host = Host(Runtime("vocoder", 1), models, fetch)
    assert spoken(await collect(chat(stages, 20))) == list(range(20))
    assert len(stages["talker"].calls) == 2


async def test_a_request_that_makes_progress_between_its_kills_is_also_given_up():
    stages = Stages()
    stages.clients["thinker"] = Mortal(stages.clients["thinker"], [1] * 100)
    with pytest.raises(GivenUp, match="4 times"):
        await collect(chat(stages, 50))


def test_a_long_stream_is_forgiven_its_rare_losses():
    losses = RetryBudget()
    for _ in range(20):
        losses.add(progressed=True, seconds=FORGIVEN_SECONDS)
        assert not losses.too_many


@pytest.mark.parametrize("poison_first", [True, False])
async def test_a_request_survives_sharing_its_replica_with_one_that_kills_it(poison_first):
    """Each death takes every call on the replica."""
    stages = Stages()
    real, open_calls = stages.clients["thinker"], []

    async def messages(start, inner):
        open_calls.append(died := asyncio.Event())
        await asyncio.sleep(0.01)
        if start.request["max_tokens"] == 666:
            while open_calls:
                open_calls.pop().set()
        await asyncio.sleep(0.01)
        async with aclosing(inner):
            async for message in inner:
                if died.is_set():
                    raise StageLost("a replica died")
                yield message

    def connect(start):
        connection = LocalStage.connect(real, start)
        connection.messages = partial(messages, start, connection.messages())
        return connection

    real.connect = connect
    counts = [666, 3] if poison_first else [3, 666]
    chats = (collect(stages.pipeline.chat(Job(), {"max_tokens": count})) for count in counts)
    results = dict(zip(counts, await asyncio.gather(*chats, return_exceptions=True), strict=True))
    assert isinstance(results[666], GivenUp) and len(results[3]) == 4


async def test_the_wait_for_a_replica_ends_even_if_the_source_goes_on():
    async def endless():
        while True:
            yield {"text": "1"}
            await asyncio.sleep(0.1)

    stages = Stages(timeout=0.3)
    nobody = SimpleNamespace(messages=lambda: forever(None), send=lambda _: asyncio.sleep(99))
    stages.clients["talker"] = SimpleNamespace(connect=lambda _: nobody)
    with pytest.raises(StageTimeout, match=r"the talker has had no replica for 0\.3 s"):
        await collect(stages.pipeline.speak(Job(), endless(), VOICE))


async def test_lost_tensors_do_not_count_as_deaths():
    stages, fetches = Stages(), itertools.count()

    async def fetch(reference):
        if next(fetches) == 0:
            raise ReferenceLost("gone")
        return reference.handle

    models = {"speak": scripted.Script(scripted.vocoder)}
    stages.clients["vocoder"].host = Host(Runtime("vocoder", 1), models, fetch)
    stages.clients["vocoder"] = Mortal(stages.clients["vocoder"], [0, 0, 0])
    assert spoken(await collect(chat(stages, 3))) == [0, 1, 2]


async def test_a_call_does_not_wait_for_ever_for_its_turn_in_quarantine():
    stages, held = Stages(), asyncio.Lock()
    await held.acquire()
    dying = Mortal(stages.clients["thinker"], [0, 0])
    target = CallTarget("thinker", dying, "id", Payload(task="chat", turn=0), 2, held)
    assert len(await collect(StageCaller(target, stream_of([])).chunks())) == 4
