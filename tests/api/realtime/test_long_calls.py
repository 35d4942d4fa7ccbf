"""A late turn costs what an early one does, by counts of tokens and of audio."""

import gc
import weakref
from contextlib import aclosing
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from omni_ray.api.realtime import jobs
from omni_ray.api.realtime.conversation.history import MOST_ITEMS
from omni_ray.config import Args
from omni_ray.errors import ReferenceLost
from omni_ray.in_process import load_pipeline
from omni_ray.media.raw import pack
from omni_ray.messages import AudioInput
from omni_ray.payload import Payload
from omni_ray.pipeline import CachedMedia, Job
from omni_ray.rpc.host import Host
from omni_ray.runtime.metrics import PREFILL_TOKENS
from omni_ray.stages import Runtime
from tests import scripted
from tests.api.realtime.caller import calling
from tests.api.realtime.ledger import audio_input, b64
from tests.api.realtime.machine import Machine
from tests.api.realtime.test_turns import OMNI
from tests.scripted import Mortal, Stages, collect, settle
from tests.support import Recorder, serving, until
from tests.tiny.minicpm_o import MINI_OPTIONS
from tests.tiny.requests import OPTIONS

TURNS, CLIP_SECONDS = 5, 2
WITH_ENCODER = replace(OMNI, routes={**OMNI.routes, "chat": ("encoder", "thinker")})


def spoken_item(seconds, seed=0):
    audio = np.random.default_rng(seed).normal(0, 0.1, seconds * 24_000)
    part = {"type": "input_audio", "audio": b64(pack(audio)), "transcript": f"Turn {seed}."}
    return {"type": "message", "role": "user", "content": [part]}


class CountingEncoder:
    """A real encoder stage's client, which adds up the seconds that a chat has it encode."""

    def __init__(self, stage):
        self._stage, self.check, self.health = stage, stage.check, stage.health
        self.seconds = 0

    def connect(self, start):
        connection = self._stage.connect(start)

        async def messages():
            async with aclosing(connection.messages()) as chunks:
                async for chunk in chunks:
                    self.seconds += chunk.get("seconds", 0) if isinstance(chunk, Payload) else 0
                    yield chunk

        return SimpleNamespace(messages=messages, send=connection.send)


def hold_call(omni, turns=TURNS):
    """Each turn's reply, and the work that each stage did for it."""
    pipeline = load_pipeline(Args(omni=omni), metrics := Recorder())
    encoder = pipeline.stages["encoder"] = CountingEncoder(pipeline.stages["encoder"])
    replies, costs = [], []
    # Random weights never stop speaking, and a few frames already depend on the whole prompt.
    briefly = patch.multiple(
        "omni_ray.models.qwen3_omni.talker", FRAMES_PER_TOKEN=2, SPARE_FRAMES=2
    )
    with briefly, serving(pipeline) as server, calling(server) as call:
        call.update(max_output_tokens=2, **audio_input(turn_detection=None))
        for number in range(turns):
            if number == turns - 1:  # the same tokens as before, around another first clip
                first, second = call.order[0], spoken_item(CLIP_SECONDS, 99)
                call.sdk.conversation.item.create(item=second, previous_item_id=first)
                call.sdk.conversation.item.delete(item_id=first)
            metrics.records.clear()
            encoder.seconds = 0
            call.sdk.conversation.item.create(item=spoken_item(CLIP_SECONDS, number))
            call.sdk.response.create()
            replies.append(call.reply())
            stages = ("thinker", "talker")
            cost = {stage: sum(metrics.values(PREFILL_TOKENS, stage=stage)) for stage in stages}
            costs.append(cost | {"encoder": round(encoder.seconds)})
    return replies, costs


@pytest.mark.parametrize("family", ["tiny_omni", "tiny_mini"])
def test_an_omni_model_works_only_on_the_new_turn_and_answers_alike(family, request, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda _: 1)  # the protocol has no seed
    checkpoint, is_qwen = request.getfixturevalue(family), family == "tiny_omni"
    omni = {"model": str(checkpoint.folder if is_qwen else checkpoint)}
    omni |= OPTIONS if is_qwen else MINI_OPTIONS
    replies, costs = hold_call(omni | {"prefix_tokens": 16})
    monkeypatch.setattr(jobs, "CachedMedia", lambda load, _: CachedMedia(load, {}))
    expected, uncached = hold_call(omni | {"prefix_tokens": 0})

    early, late = costs[1], costs[-2]
    assert early["encoder"] == late["encoder"] == CLIP_SECONDS
    assert uncached[-2]["encoder"] == CLIP_SECONDS * (TURNS - 1)
    for stage in ("thinker", "talker") if is_qwen else ("thinker",):
        assert 0 < late[stage] <= early[stage] + 2  # replies differ in length
        assert uncached[-2][stage] > 3 * late[stage]
        assert costs[-1][stage] > 3 * late[stage]  # all that follows the replaced clip
    for ours, theirs in zip(replies, expected, strict=True):
        assert ours.text == theirs.text and ours.audio
        audio = [np.frombuffer(reply.audio, "<i2") for reply in (ours, theirs)]
        np.testing.assert_allclose(*audio, atol=8)


def test_old_audio_is_released_in_steps_so_that_most_turns_extend_the_last_prompt():
    machine, prompts, heard = Machine(OMNI), [], []
    for number in range(40):
        machine.send("conversation.item.create", item=spoken_item(8, number))
        machine.respond()
        prompts.append(machine.prompt)
        heard.append(8 * len(machine.reply_job.request.clips))
        machine.answer("Yes")
    rewritten = [later[: len(earlier)] != earlier for earlier, later in pairwise(prompts)]
    assert 0 < sum(rewritten) <= 5
    assert min(heard[10:]) >= 60 and max(heard) <= 120
    assert prompts[-1][0] == ("user", "Turn 0.")


def test_a_session_that_never_replies_keeps_at_most_two_minutes():
    machine = Machine(OMNI)
    for number in range(12):
        machine.send("conversation.item.create", item=spoken_item(25, number))
    machine.respond()
    assert 60 <= 25 * len(machine.reply_job.request.clips) <= 120


@pytest.mark.parametrize(("count", "size", "most"), [(50, 499, 19), (MOST_ITEMS + 9, 1, 999)])
def test_old_items_are_dropped_in_steps_and_system_messages_stay(count, size, most):
    machine = Machine(text_characters=10_000)
    machine.write("Rules.", "system")
    kept = []
    for number in range(count):
        machine.write("x" * size)
        if number >= count - 12:
            machine.respond()
            messages = machine.reply_job.request.options.conversation["messages"]
            assert "Rules." in messages[0]["content"]
            kept.append(len(messages[1]["content"].split()))
            machine.send("response.cancel")
    assert 0.7 * most < min(kept) and max(kept) == most
    assert sum(later <= earlier for earlier, later in pairwise(kept)) <= 2


class Clips:
    """Scripted stages whose reply is the first sample of each clip that the thinker got."""

    def __init__(self, count):
        self.tensors = []
        self.stages = Stages(spec=WITH_ENCODER, encoder=self._encoder, thinker=self._thinker)
        self.media = [CachedMedia(lambda n=n: self._clip(n), {}) for n in range(count)]

    async def reply(self, count):
        chunks = await collect(self.stages.pipeline.chat(Job(), {}, media=self.media[:count]))
        return [int(chunk.text) for chunk in chunks]

    def _clip(self, number):
        return AudioInput(audio=np.full(10, number, np.float32), sample_rate=16_000)

    async def _encoder(self, call):
        async for chunk in scripted.encoder(call):
            self.tensors.append(weakref.ref(states := chunk["bulk"]["states"].copy()))
            yield chunk | {"bulk": {"states": states}}

    async def _thinker(self, call):
        values = [int(chunk.bulk["states"][0]) async for chunk in call.inputs]
        for offset in range(len(call.emitted), len(values)):
            yield {"offset": offset, "text": str(values[offset])}


async def test_a_new_thinker_is_given_the_kept_embeddings():
    clips = Clips(70)  # more than fit a window
    assert await clips.reply(69) == list(range(69))
    clips.stages.clients["thinker"] = Mortal(clips.stages.clients["thinker"], [3])
    assert await clips.reply(70) == list(range(70))
    assert len(clips.tensors) == 70


async def test_kept_embeddings_that_are_lost_are_made_again_once():
    clips = Clips(4)
    for count in (1, 3):
        await clips.reply(count)
    lost = [chunk["bulk"].handle for each in clips.media for chunk in each.encoded.values()]

    async def fetch(reference):
        if any(reference.handle is handle for handle in lost):
            raise ReferenceLost("its node is gone")
        return reference.handle

    thinker = {"chat": clips.stages["thinker"]}
    clips.stages.clients["thinker"].host = Host(Runtime("thinker", 1), thinker, fetch)
    assert await clips.reply(4) == [0, 1, 2, 3]
    made = len(clips.tensors)
    assert await clips.reply(4) == [0, 1, 2, 3]
    assert 7 <= made == len(clips.tensors)


async def test_embeddings_are_freed_with_their_clips_and_need_no_collector():
    clips = Clips(3)
    gc.disable()
    try:
        for count in (2, 3):
            await clips.reply(count)
        for script in clips.stages.scripts.values():
            script.calls.clear()
        del clips.media[:2]
        await settle()
        assert [tensor() is not None for tensor in clips.tensors] == [False, False, True]
    finally:
        gc.enable()


def test_a_hang_up_frees_the_embeddings_and_needs_no_collector():
    clips = Clips(0)
    gc.disable()
    try:
        with serving(clips.stages.pipeline) as server:
            with calling(server) as call:
                call.update(output_modalities=["text"])
                for number in range(2):
                    call.sdk.conversation.item.create(item=spoken_item(1, number))
                    call.sdk.response.create()
                    call.reply()
                for script in clips.stages.scripts.values():
                    script.calls.clear()
                assert [tensor() is not None for tensor in clips.tensors] == [True, True]
            until(lambda: all(tensor() is None for tensor in clips.tensors), 20)
    finally:
        gc.enable()
