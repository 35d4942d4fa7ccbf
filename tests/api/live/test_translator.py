"""Live's events, with no socket or model."""

from dataclasses import replace

import numpy as np
import pytest

from omni_ray.api.realtime.jobs import DuplexRequest, ReadAloudRequest, ReplyRequest
from omni_ray.errors import StageLost
from omni_ray.media.raw import pack, unpack
from tests.api.live.machine import LiveMachine
from tests.api.realtime.ledger import b64, message
from tests.scripted import SPEC
from tests.support import tone

DUPLEX = replace(SPEC, routes={**SPEC.routes, "duplex": ("encoder", "thinker", "talker")})
CALL = {"reason": "tool_calls", "tool_calls": [{"name": "delegate"}]}
HISTORY = [message("Be brief.", "developer"), message("I am Ana."), message("Hi.", "assistant")]


def delegating(**options):
    call = LiveMachine(**options)
    call.say("Where is my order?")
    call.answer("", **CALL)
    return call, call.of("delegation.created")[0]["delegation"]["id"]


def test_both_transcripts_join_up_and_the_answers_follows_playback():
    call = LiveMachine()
    call.say("Please count.")
    call.answer("one two three")
    assert (call.transcript("input"), call.transcript("output")) == ("Please count.", "")
    call.play(1.2)
    assert call.transcript("output") == "one"
    call.play(2.8)
    call.say("Thank you.")
    call.answer("Welcome.")
    call.play(1)
    assert call.transcript("input") == "Please count. Thank you."
    assert call.transcript("output") == "one two three Welcome."
    assert list(unpack(call.audio)[::24_000]) == [0.25, 0.25, 0.25, 0, 0.25]


def test_an_interruption_ends_the_audio_and_the_transcript_where_playback_was():
    call = LiveMachine()
    call.say("Please count.")
    call.answer("one two three four five")
    call.play(2)
    call.say("Stop, tell me the time instead.")
    assert call.prompt[1] == ("assistant", "one two")
    call.play(2)
    assert call.transcript("output") == "one two" and not unpack(call.audio)[48_000:].any()


def test_the_start_gives_the_instructions_and_the_history():
    call = LiveMachine(start={"instructions": "You sell tea.", "input": HISTORY})
    call.note("instructions", "Speak French.")
    call.note("thinking", "Ana has paid.")
    assert not call.session.jobs
    call.say("Who am I?")
    assert call.conversation["messages"][0]["content"] == "You sell tea.\nBe brief.\nSpeak French."
    assert call.prompt[:2] == [("user", "I am Ana."), ("assistant", "Hi.")]
    assert "Ana has paid." in call.prompt[2][1] and call.prompt[2][1].endswith("Who am I?")


def test_instructions_cannot_fill_the_context_for_good():
    call = LiveMachine()
    for letter in "abc":
        call.note("instructions", letter * 3000)
    call.say("Hello there.")
    system, user = (message["content"] for message in call.conversation["messages"])
    assert system.endswith("b" * 3000) and "c" * 3000 in user


def test_closing_in_mid_sentence_gives_its_transcript_and_no_answer():
    call = LiveMachine()
    call.talk()
    call.send("session.close")
    assert call.session.in_turn
    call.transcribe("Goodbye.")
    assert call.transcript("input") == "Goodbye." and not call.session.in_turn


def test_commentary_waits_for_the_user_and_its_pieces_get_one_answer():
    call = LiveMachine()
    (reply,) = call.note("commentary", "It has shipped.", event_id="first")
    assert (reply["type"], reply["client_event_id"]) == ("session.commentary.appended", "first")
    call.note("commentary", "It comes on Monday.")
    assert "shipped" in call.prompt[-1][1] and "Monday" in call.prompt[-1][1]
    call.answer("Monday.")
    call.play(1.1)
    call.talk()
    call.note("commentary", "It is late.")
    assert not call.jobs(ReplyRequest)
    call.say("One more thing.")
    assert "It is late." in call.prompt[-1][1]


def test_a_delegation_is_acknowledged_and_its_results_reach_the_model():
    call, delegation = delegating()
    assert call.types.index("session.input_transcript.delta") < len(call.types) - 1
    assert "hold on" in call.prompt[-1][1] and "tools" not in call.conversation
    call.answer("Wait.")
    call.note("thinking", "Order 7.", delegation)
    assert not call.session.jobs
    call.note("commentary", "It is in Leeds.", delegation)
    assert call.prompt[-1] == ("tool", "Order 7.\nIt is in Leeds.")
    assert "tools" not in call.conversation
    call.answer("Leeds.")
    call.play(2.1)
    call.say("And the other one?")
    assert call.conversation["tools"][0]["function"]["name"] == "delegate"
    assert call.transcript("output") == "Wait. Leeds." and not call.errors


@pytest.mark.parametrize("result_comes", [True, False])
def test_a_quick_result_needs_no_acknowledgement(result_comes):
    call, delegation = delegating(start={"delegation": {"acknowledgement_delay_ms": 400}})
    call.play(0.3)
    assert not call.session.jobs
    if result_comes:
        call.note("thinking", "Found.", delegation)
    call.play(0.2)
    assert bool(call.session.jobs) != result_comes


def test_a_result_replaces_an_acknowledgement_that_has_not_begun():
    call, delegation = delegating()
    call.note("commentary", "It is in Leeds.", delegation)
    assert call.prompt[-1] == ("tool", "It is in Leeds.")


def test_any_model_can_speak_for_a_backend():
    assert LiveMachine(spec=SPEC).of("info")[0]["code"] == "delegation_unavailable"
    call = LiveMachine("always", spec=SPEC)
    call.say("Where is my order?")
    assert not call.session.jobs and not call.of("info")
    call.talk()
    call.note("commentary", "In Leeds.", call.of("delegation.created")[0]["delegation"]["id"])
    assert not call.jobs(ReadAloudRequest)
    call.say("")
    assert [job.request.text for job in call.session.jobs] == ["In Leeds."]
    assert len(call.of("delegation.created")) == 1


def test_a_duplex_model_gets_the_history_and_notes_as_text():
    call = LiveMachine(spec=DUPLEX, duplex=True, start={"input": HISTORY})
    call.note("commentary", "x" * 1500)
    call.silence(2.1)
    ((request),) = [job.request for job in call.jobs(DuplexRequest)]
    assert (
        request.instructions.startswith("Be brief.") and "user: I am Ana." in request.instructions
    )
    texts = [request.units.get_nowait().text for _ in range(2)]
    assert len(texts[0]) == 1000 and "x" * 1500 in "".join(texts)


@pytest.mark.parametrize(
    "kind, rate", [("pcm", 16_000), ("pcm", 24_000), ("pcmu", 8000), ("pcma", 8000)]
)
def test_each_format_both_ways_and_muted(kind, rate):
    form = {"type": f"audio/{kind}", "rate": rate}
    call = LiveMachine(start={"audio": {"format": form}})
    assert call.events[0]["session"]["audio"]["format"] == form
    call.append = lambda audio: call.send(
        "session.input_audio.append",
        audio=b64(pack(tone(0.05, rate) * bool(audio.any()), form["type"])),
    )
    call.send("session.input_audio.mute")
    call.say("A secret.")
    call.send("session.input_audio.unmute")
    call.say("Hello there.")
    assert call.transcript("input") == "Hello there."
    assert 2600 < call.of("input_transcript.delta")[0]["start_ms"] < 3100
    call.answer("one two")
    call.play(3)
    audio = unpack(call.audio, form["type"])
    assert len(audio) == 3 * rate and abs(np.sum(audio > 0.1) / rate - 2) < 0.01


@pytest.mark.parametrize(
    "session, param",
    [
        ({"model": "missing"}, "model"),
        ({"model": "tts-1"}, "model"),
        ({"audio": {"output": {"voice": "missing"}}}, "audio.output.voice"),
        ({"audio": {"format": {"type": "audio/pcm", "rate": 8000}}}, "audio.format.rate"),
        ({"delegation": {"type": "responses", "responses": {}}}, "delegation.type"),
        ({"triggers": [{}]}, "triggers"),
        ({"store": True}, "store"),
        ({"tools": [{"name": "look_up"}]}, "tools"),
        ({"audio": {"output": {"speed": 2}}}, "audio.output.speed"),
        ({"input": [message("x" * 2001)]}, "input"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0].text",
        ),
    ],
)
def test_a_refused_start_names_its_field_and_can_be_tried_again(session, param):
    call = LiveMachine(start=False, text_characters=2000)
    (event,) = call.send("session.start", session=session, event_id="mine")
    assert (event["error"]["param"], event["error"]["client_event_id"]) == (
        f"session.{param}",
        "mine",
    )
    assert call.send("session.start", session={})[0]["type"] == "session.started"


def test_other_errors_leave_the_session_open():
    call = LiveMachine(start=False)
    call.talk()
    call.send("session.start", session={})
    call.send("session.start", session={})
    call.send("response.create")
    call.note("thinking", "Hello", "missing")
    call.note("thinking", "x" * 4001)
    call.send("session.update", session={"instructions": "New."})
    call.note("commentary", "Hello")
    call.deliver(call.reply_job, error=StageLost("it died"))
    assert [(error["code"], error["param"]) for error in call.errors] == [
        ("session_not_started", "type"),
        ("session_already_started", "type"),
        ("invalid_event", "type"),
        ("delegation_not_found", "delegation_id"),
        ("invalid_request", "content"),
        ("invalid_request", "session.instructions"),
        ("stage_lost", None),
    ]
    delegation = {"type": "client", "acknowledgement_delay_ms": 50}
    (updated,) = call.send("session.update", session={"delegation": delegation})
    assert updated["session"]["delegation"] == delegation
