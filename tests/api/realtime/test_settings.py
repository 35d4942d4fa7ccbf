from dataclasses import replace

import pytest

from tests.api.realtime.ledger import audio_input, message
from tests.api.realtime.machine import Machine
from tests.scripted import SPEC

TOOL = {"type": "function", "name": "weather", "parameters": {"type": "object", "default": None}}


def only(*tasks):
    return replace(SPEC, routes={task: SPEC.routes[task] for task in tasks})


def test_a_session_starts_with_vad_transcripts_and_speech():
    machine = Machine()
    assert machine.types == ["session.created"]
    session = machine.events[0]["session"]
    assert (session["type"], session["output_modalities"]) == ("realtime", ["audio"])
    given = session["audio"]["input"]
    assert given["format"] == {"type": "audio/pcm", "rate": 24_000}
    assert given["turn_detection"]["type"] == "server_vad"
    assert given["turn_detection"]["interrupt_response"] is True
    assert given["transcription"] == {"model": "scripted"}


def test_an_absent_field_is_kept_and_null_switches_off():
    machine = Machine()
    usual = machine.events[0]["session"]
    machine.update(
        instructions="Be brief.", tools=[TOOL], **audio_input(turn_detection={"threshold": 0.7})
    )
    session = machine.update(
        **audio_input(turn_detection={"type": "semantic_vad"}, transcription=None)
    )
    rules = session["audio"]["input"]["turn_detection"]
    assert (rules["type"], rules["threshold"]) == ("semantic_vad", 0.7)
    assert session["audio"]["input"]["transcription"] is None
    assert session["instructions"] == "Be brief."
    assert session["tools"][0]["parameters"] == TOOL["parameters"]
    session = machine.update(instructions=None, **audio_input(turn_detection=None))
    assert session["audio"]["input"]["turn_detection"] is None
    assert session["instructions"] == usual["instructions"]
    assert machine.update(unknown={"a": 1}) == session
    on_again = machine.update(**audio_input(turn_detection={"type": "server_vad"}))
    assert on_again["audio"]["input"]["turn_detection"] == usual["audio"]["input"]["turn_detection"]


def test_what_was_echoed_can_be_sent_back():
    machine = Machine()
    output = {"voice": {"id": "marin"}, "speed": 1.25, "format": {"type": "audio/pcma"}}
    session = machine.update(
        model="gpt-realtime",
        max_output_tokens=9,
        tracing="auto",
        tools=[TOOL],
        tool_choice={"type": "function", "name": "weather"},
        truncation={"type": "retention_ratio", "retention_ratio": 0.7},
        audio={"output": output, "input": {"noise_reduction": {"type": "far_field"}}},
    )
    assert session["audio"]["output"] == output | {"voice": "marin"}
    assert machine.update(**session) == session
    assert machine.update(max_output_tokens="inf") == session | {"max_output_tokens": "inf"}


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"model": "nonsense"}, "model"),
        ({"type": "other"}, "type"),
        ({"input_audio_format": "g711_ulaw"}, "input_audio_format"),
        ({"audio": {"output": {"voice": "nobody"}}}, "audio.output.voice"),
        ({"audio": {"output": {"speed": 9}}}, "audio.output.speed"),
        (audio_input(format={"type": "audio/pcm", "rate": 16_000}), "audio.input.format.rate"),
        (audio_input(format={"type": "audio/opus"}), "audio.input.format.type"),
        (audio_input(turn_detection={"threshold": 2}), "audio.input.turn_detection.threshold"),
        (audio_input(transcription={"language": "xx"}), "audio.input.transcription.language"),
        ({"tools": [TOOL]}, "tools"),
        ({"tools": [{"type": "mcp", "name": "x"}]}, "tools[0].type"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"instructions": "x" * 1001}, "instructions"),
    ],
)
def test_a_bad_update_names_its_field_and_changes_nothing(change, param):
    machine = Machine(SPEC, text_characters=1000)
    error = machine.update(**{"instructions": "New.", **change})
    assert error["param"] == f"session.{param}"
    assert machine.update() == machine.events[0]["session"]


@pytest.mark.parametrize("model", ["gpt-realtime-whisper", "gpt-live-transcribe"])
def test_clients_that_commit_by_themselves_get_no_vad(model):
    def rules(session):
        return session["audio"]["input"]["turn_detection"]

    machine = Machine(settings={"type": "transcription"})
    assert rules(machine.events[0]["session"])
    assert rules(machine.update(**audio_input(transcription={"model": model}))) is None
    assert rules(machine.update(**audio_input(turn_detection={"type": "server_vad"})))
    assert rules(Machine().update(**audio_input(transcription={"model": model})))


def test_a_server_with_only_asr_transcribes():
    machine = Machine(only("transcribe"))
    assert machine.events[0]["session"]["type"] == "transcription"
    assert machine.turn("Hello.")[-1]["transcript"] == "Hello."
    assert "no responses" in machine.respond()[0]["error"]["message"]
    machine.update(type="realtime")
    assert "`llm`" in machine.respond(input=[message("Hi")])[0]["error"]["message"]
    assert not machine.replies


def test_a_server_with_only_an_llm_writes():
    machine = Machine(only("chat"))
    assert "`asr`" in machine.talk()[0]["error"]["message"]
    assert "`tts`" in machine.update(output_modalities=["audio"])["message"]
    machine.write("Hi")
    machine.respond()
    assert machine.reply_job.request.voice is None


def test_a_server_with_only_tts_reads():
    machine = Machine(only("speak"))
    machine.write("What is two and two?")
    machine.respond()
    assert machine.session.jobs[0].request.text == "What is two and two?"


def detection_of(session):
    return session["audio"]["input"]["turn_detection"]


def test_what_is_accepted_but_not_supported_is_echoed_as_null():
    sent = {
        "tracing": {"workflow_name": "calls", "metadata": {"a": 1}},
        "include": ["item.input_audio_transcription.logprobs"],
        "prompt": {"id": "pmpt_1"},
        "reasoning": {"effort": "low"},
    }
    machine = Machine()
    session = machine.update(**sent, **audio_input(transcription={"delay": "low"}), unknown=1)
    assert {key: session[key] for key in sent} == dict.fromkeys(sent)
    assert session == machine.events[0]["session"]


@pytest.mark.parametrize(
    ("sent", "field", "echoed"),
    [
        ({"type": "semantic_vad"}, "eagerness", "auto"),
        ({"type": "semantic_vad", "eagerness": "low"}, "eagerness", "low"),
        ({"type": "server_vad", "eagerness": "low"}, "eagerness", None),
        ({"type": "semantic_vad", "idle_timeout_ms": 6000}, "idle_timeout_ms", 6000),
        ({"idle_timeout_ms": 1}, "idle_timeout_ms", 1000),
        ({"idle_timeout_ms": 10**400}, "idle_timeout_ms", 86_400_000),
        ({"idle_timeout_ms": 0}, "idle_timeout_ms", None),
        ({"idle_timeout_ms": -5}, "idle_timeout_ms", None),
        ({}, "barge_in", "words"),
        ({"barge_in": "voice"}, "barge_in", "voice"),
    ],
)
def test_turn_detection_is_echoed_as_it_takes_effect(sent, field, echoed):
    assert detection_of(Machine().update(**audio_input(turn_detection=sent)))[field] == echoed


def test_a_transcription_session_echoes_nothing_about_responses():
    machine = Machine(settings={"type": "transcription"})
    sent = {"idle_timeout_ms": 5000, "barge_in": "voice"}
    sent |= {"create_response": True, "interrupt_response": True}
    detection = detection_of(machine.update(**audio_input(turn_detection=sent)))
    assert {key: detection[key] for key in sent} == dict.fromkeys(sent)
    assert sent.items() <= detection_of(machine.update(type="realtime")).items()


def test_a_session_that_only_reads_echoes_nothing_about_an_llm():
    machine = Machine()
    sent = {"instructions": "Be brief.", "tool_choice": "none", "truncation": "disabled"}
    session = machine.update(model="tts-1", tools=[TOOL], max_output_tokens=9, **sent)
    assert {key: session[key] for key in sent} == dict.fromkeys(sent)
    assert (session["tools"], session["max_output_tokens"]) == ([], "inf")
    assert detection_of(session)["create_response"] is None
    assert sent.items() <= machine.update(model=None).items()


def test_what_no_served_model_could_use_is_echoed_as_null():
    sent = {"turn_detection": {}, "transcription": {"prompt": "Acme"}, "noise_reduction": {}}
    audio = Machine(only("chat")).update(audio={"input": sent, "output": {"speed": 2}})["audio"]
    assert {key: audio["input"][key] for key in sent} == dict.fromkeys(sent)
    assert (audio["output"]["voice"], audio["output"]["speed"]) == (None, None)


@pytest.mark.parametrize(
    ("sent", "echoed"),
    [
        ({"languages": ["en"]}, ["en"]),
        ({"languages": ["en", "de"]}, ["en", "de"]),
        ({"languages": ["en"], "language": "de"}, None),
    ],
)
def test_languages_are_echoed_unless_a_language_overrides_them(sent, echoed):
    bilingual = replace(SPEC.audio_input, languages={"en": "english", "de": "german"})
    machine = Machine(replace(SPEC, audio_input=bilingual))
    session = machine.update(**audio_input(transcription=sent))
    assert session["audio"]["input"]["transcription"]["languages"] == echoed


def test_a_value_that_is_adjusted_is_echoed_so():
    session = Machine().update(
        output_modalities=["text", "audio"],
        truncation={"retention_ratio": 1},
        **audio_input(noise_reduction={}),
    )
    assert session["output_modalities"] == ["audio"]
    assert session["truncation"]["retention_ratio"] == 0.8
    assert session["audio"]["input"]["noise_reduction"] == {"type": "near_field"}
