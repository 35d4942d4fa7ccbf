"""What a client sees of a duplex model, such as MiniCPM-o. The test scripts its decisions."""

import base64
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus

from omni_ray.api.realtime.jobs import DuplexRequest
from omni_ray.errors import InvalidRequest, StageTimeout
from omni_ray.media.raw import unpack
from omni_ray.runtime.streams import numbered
from omni_ray.stages import STAGES, DuplexSpec
from tests.api.realtime.caller import calling
from tests.api.realtime.ledger import audio_input
from tests.api.realtime.machine import Machine
from tests.api.routes.test_voices import upload
from tests.browser import microphone_file, photograph, playground
from tests.scripted import SPEC, Stages
from tests.snippets import run_snippet
from tests.support import SENTENCES, serving, tone, until
from tests.tiny.requests import frames, image_file
from tests.tiny.speech import BORIS

DUPLEX = replace(SPEC, routes={**SPEC.routes, "duplex": STAGES})
HALF_SECONDS = replace(DUPLEX, duplex=DuplexSpec(unit_seconds=0.5, sample_rate=24_000))


class Model(Machine):
    """A unit's audio is a second at a level that names the unit."""

    def __init__(self, seconds=3, spec=DUPLEX, **options):
        super().__init__(spec, duplex=True, **options)
        self.silence(seconds + 0.1)
        (self.job,) = self.jobs(DuplexRequest)

    def units(self):
        queue = self.job.request.units
        return [queue.get_nowait() for _ in range(queue.qsize())]

    def listens(self, unit):
        return self.deliver(self.job, {"offset": unit, "unit": unit, "text": ""})

    def writes(self, unit, text, reply=0, ends=False, segment=None):
        return self.deliver(self.job, _chunk(unit, reply, ends, segment) | {"text": text})

    def voices(self, unit, reply=0, ends=False, segment=None, samples=24_000):
        audio = {"audio": np.full(samples, (unit + 1) / 1024, np.float32), "sample_rate": 24_000}
        return self.deliver(self.job, _chunk(unit, reply, ends, segment) | audio)

    def says(self, unit, text, **fields):
        return self.writes(unit, text, **fields) + self.voices(unit, **fields)

    @property
    def turns(self):
        return [
            (r.text, _units(r.audio), r.done and r.done["status"]) for r in self.replies.values()
        ]


def _chunk(unit, reply, ends, segment):
    segment = unit if segment is None else segment
    return {"offset": unit, "unit": unit, "reply": reply, "ends": ends, "segment": segment}


def _units(audio):
    return [round(level * 1024) - 1 for level in unpack(audio)[::24_000]]


def test_minicpm_o_listening_makes_no_response_and_a_turn_makes_one():
    model = Model()
    assert model.listens(0) == []
    assert model.says(1, "Yes, ")[0]["type"] == "response.created"
    model.says(2, "Yes, ")
    model.says(3, "", segment=2)
    model.writes(4, "yes.", ends=True)
    assert model.turns == [("Yes, Yes, yes.", [1, 2, 3], None)]
    model.writes(5, "Next.", reply=1)  # it waits for the first to finish
    assert len(model.turns) == 1
    model.voices(4, ends=True)
    assert model.turns == [("Yes, Yes, yes.", [1, 2, 3, 4], "completed"), ("Next.", [], None)]
    assert model.voices(4, ends=True) == model.writes(4, "yes.", ends=True) == []
    assert model.says(6, "Stale.", reply=0, ends=True) == []


def test_minicpm_o_audio_waits_for_its_text_and_is_dropped_without_any():
    model = Model()
    assert model.voices(0) == model.voices(1) == model.writes(0, "") == []
    model.writes(1, "Hello.")
    assert model.turns == [("Hello.", [1], None)]
    model.writes(2, " Silent.", ends=True)
    model.voices(2, ends=True, samples=0)
    assert model.says(3, "", reply=1, ends=True) == []
    assert model.turns == [("Hello. Silent.", [1], "completed")] and not model.errors


def test_minicpm_o_cancel_drops_what_was_under_way_and_hushes_the_model():
    model = Model(seconds=6)
    model.says(0, "One ")
    assert len(model.units()) == 4
    assert model.send("response.cancel")[-1]["response"]["status"] == "cancelled"
    assert model.says(1, "two.", ends=True) == model.says(2, "Old.", reply=1) == []
    assert [unit.get("hush") for unit in model.units()] == [True, None]
    assert model.says(3, "Old.", reply=1) == model.says(4, "", reply=1, ends=True) == []
    model.says(5, "New.", reply=2, ends=True)
    assert model.turns == [("One ", [0], "cancelled"), ("New.", [5], "completed")]


def test_minicpm_o_chunks_have_their_rate_duration_and_marks_and_can_be_truncated():
    model = Model()
    model.says(0, "")  # dropped, so it takes no time
    model.says(1, "aaa bb")
    delta = model.says(2, " cc dd")[-1]
    assert (delta["sample_rate"], delta["duration_ms"]) == (24_000, 1000)
    assert delta["marks"] == [
        {"word": "cc", "start_ms": 1000, "end_ms": 1500},
        {"word": "dd", "start_ms": 1500, "end_ms": 2000},
    ]
    model.send("conversation.item.truncate", item_id=delta["item_id"], audio_end_ms=1400)
    assert model.retrieved(delta["item_id"])["content"][0]["transcript"] == "aaa bb cc"
    assert model.last.ending == ("cancelled", "client_cancelled")


def test_minicpm_o_backlog_is_bounded_and_the_client_is_told_once():
    model = Model(seconds=7, backlog_seconds=4)
    assert len(model.units()) == 3 and not model.errors
    model.write("Still heard.")
    for second in range(50):
        model.append(np.full(24_000, second / 100))
    assert [error["code"] for error in model.errors] == ["model_behind"] and model.units() == []
    model.writes(0, "Slow.")
    assert model.units() == []  # its audio is still to come
    model.voices(0)
    for unit in range(1, 7):
        model.listens(unit)
    latest = model.units()
    assert [round(100 * np.median(unit.audio)) for unit in latest] == [46, 47, 48, 49]
    assert latest[0].text == "Still heard."
    model.silence(9)
    assert len(model.errors) == 2


def test_the_backlog_is_in_seconds_whatever_the_unit():
    model = Model(seconds=5.5, spec=HALF_SECONDS, backlog_seconds=4)
    assert len(model.units()) == 3 and not model.errors  # and eight more wait
    model.silence(0.5)
    assert [error["code"] for error in model.errors] == ["model_behind"]


def test_units_have_the_length_and_rate_of_the_spec():
    units = []

    async def encoder(call):
        async for number, unit in numbered(call.inputs, call.consumed):
            units.append(unit)
            yield {"offset": number}

    async def thinker(call):
        async for number, _ in numbered(call.inputs, call.consumed):
            yield _chunk(number, 0, number == 3, number) | {"text": f"{number} "}

    stages = Stages(spec=HALF_SECONDS, encoder=encoder, thinker=thinker)
    with serving(stages.pipeline) as server, duplex_call(server) as caller:
        caller.update(output_modalities=["text"])
        caller.append(tone(2.3, 24_000))
        assert caller.reply().text == "0 1 2 3 "
    assert [(len(unit["audio"]), unit["sample_rate"]) for unit in units] == [(12_000, 24_000)] * 4
    received = np.concatenate([unit["audio"] for unit in units])
    assert received[500:] == pytest.approx(tone(2, 24_000)[500:], abs=0.01)


def test_minicpm_o_decides_alone_and_vad_only_reports():
    model = Model()
    assert model.of("created")[0]["session"]["audio"]["input"]["turn_detection"] is None
    rules = model.update(**audio_input(turn_detection={}))["audio"]["input"]["turn_detection"]
    assert not rules["create_response"] and not rules["interrupt_response"]
    model.says(0, "Going on")
    model.turn("Wait!")
    assert model.of("completed")[0]["transcript"] == "Wait!"
    assert model.turns == [("Going on", [0], None)] and not model.errors
    assert model.respond()[0]["error"]["code"] == "cannot_create_in_duplex"
    assert model.update(instructions="Other.")["param"] == "session.instructions"
    assert model.update(audio={"output": {"speed": 2}})["param"] == "session.audio.output.speed"
    assert model.update(max_output_tokens=9)["param"] == "session.max_output_tokens"
    assert model.write("Hi.", "assistant")[0]["error"]["param"] == "item"
    assert model.write("a" * 1001)[0]["error"]["code"] == "too_large"
    with pytest.raises(InvalidRequest, match="no served model can listen"):
        Machine(duplex=True)


def test_minicpm_o_in_text_alone_and_after_a_failure():
    model = Model(settings={"output_modalities": ["text"]})
    model.writes(0, "Done.", ends=True)
    model.writes(1, "Cut", reply=1)
    with pytest.raises(StageTimeout):
        model.deliver(model.job, error=StageTimeout("gone"))
    model.collect()
    assert model.turns == [("Done.", [], "completed"), ("Cut", [], "failed")]


@st.composite
def conversations(draw):
    """Units as `(text, fields)`. A listening one has no fields."""
    units, reply, segment, speaking = [], -1, None, False
    for unit in range(draw(st.integers(1, 12))):
        if not speaking and draw(st.booleans()):
            units.append(("", None))
            continue
        reply, segment = (reply, segment) if speaking else (reply + 1, None)
        text, speaking = draw(st.sampled_from(["", "a ", "a ", "b "])), draw(st.integers(0, 2)) > 0
        segment = unit if text else segment
        units.append((text, {"reply": reply, "ends": not speaking, "segment": segment}))
    return units


@given(conversations(), st.data())
def test_minicpm_o_events_in_any_order_tell_the_same_turns(units, data):
    model, expected = Model(seconds=12, backlog_seconds=20), {}
    text, audio = [], []
    for unit, (words, fields) in enumerate(units):
        text.append(
            (model.writes, (unit, words), fields) if fields else (model.listens, (unit,), {})
        )
        if fields:
            audio.append((model.voices, (unit,), fields))
        if fields and fields["segment"] is not None:
            said, voiced, _ = expected.get(fields["reply"], ("", [], None))
            status = "completed" if fields["ends"] else None
            expected[fields["reply"]] = said + words, [*voiced, unit], status
    cancel_at, past, sent = data.draw(st.none() | st.integers(0, 20)), [], 0
    while text or audio:
        if len(past) == cancel_at:
            model.send("response.cancel")
            sent, before = len(model.units()), model.turns
        queue = data.draw(st.sampled_from([q for q in (text, audio) if q]))
        past.append(queue.pop(0))
        for act, values, fields in (past[-1], data.draw(st.sampled_from(past))):  # and one again
            act(*values, **fields)
    if not sent:
        assert model.turns == list(expected.values())
        return
    early = {fields["reply"] for _, fields in units[:sent] if fields}
    assert model.turns[: len(before)] == before and all(status for *_, status in before)
    later = model.turns[len(before) :]
    assert all(turn in [t for n, t in expected.items() if n not in early] for turn in later)


def duplex_call(server):
    return calling(server, extra_query={"duplex": "1"})


def test_minicpm_o_over_a_socket_takes_images_and_frees_its_stages(mini, api, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda _: 1)

    def image(caller, data):
        part = {
            "type": "input_image",
            "image_url": f"data:;base64,{base64.b64encode(data).decode()}",
        }
        caller.sdk.conversation.item.create(
            item={"type": "message", "role": "user", "content": [part]}
        )
        return caller.until("item.done", "error")

    with serving(mini) as server:
        with duplex_call(server) as caller:
            assert "damaged" in image(caller, b"junk")["error"]["message"]
            assert image(caller, image_file(frames(1, 50, 70)[0]))["item"]["content"] == [
                {"type": "input_image"}
            ]
            caller.append(np.zeros(24_000 * 12))
            assert caller.reply().text
        until(lambda: not any(stage.host.health()["calls"] for stage in mini.stages.values()))
        with calling(server) as caller:
            assert "only a duplex session" in image(caller, b"")["error"]["message"]
        assert run_snippet("Full duplex", server.url)["event"].type == "response.done"
    with pytest.raises(InvalidStatus, match="400"), duplex_call(api):
        pass


@pytest.mark.parametrize("name", ["Anna", "ash"])  # the second would fall back to the default
def test_minicpm_o_stops_speaking_in_a_deleted_voice(mini, name, tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda _: 1)
    with serving(mini, voice_store=str(tmp_path)) as server:
        assert upload(server, name, BORIS).is_success
        with duplex_call(server) as caller:
            caller.sdk.session.update(session={"audio": {"output": {"voice": name}}})
            caller.append(np.zeros(24_000))  # the conversation has its voice, and only listens
            until(lambda: mini.stages["vocoder"].host.health()["calls"])
            assert server.http.delete(f"/v1/audio/voices/{name}").is_success
            caller.append(np.zeros(24_000 * 11))
            event = caller.until("response.created", "error")
            assert event["error"]["param"] == "audio.output.voice"
            assert f"'{name}'" in event["error"]["message"]


@pytest.mark.extended
def test_minicpm_o_in_the_playground(mini, api, tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.randbits", lambda _: 1)
    microphone = microphone_file(api, tmp_path, 0.5, SENTENCES[0], 3)
    # The browser's microphone runs in real time, however slow the machine is.
    limits = {"backlog_seconds": 600}
    with serving(mini, limits=limits) as server, playground(server, microphone) as page:
        with page.expect_websocket(lambda socket: socket.url.endswith("?duplex=1")):
            page.get_by_label("Full duplex").check()
            page.get_by_role("button", name="Talk").click()
        expect(page.locator(".assistant .words").first).not_to_be_empty()
        expect(page.locator(".user .words").first).not_to_be_empty()
        expect(page.locator(".note", has_text="Interrupted")).to_have_count(0)
        photograph(page, "duplex")
        page.get_by_label("Full duplex").uncheck()
        until(lambda: not any(stage.host.health()["calls"] for stage in mini.stages.values()))
        expect(page.get_by_role("alert")).to_be_empty()
