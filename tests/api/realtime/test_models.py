"""Conversations with real models, through the `openai` SDK."""

from dataclasses import replace

import numpy as np
import pytest

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.media.raw import RATES, unpack
from omni_ray.runtime.streams import numbered
from tests.api.realtime.caller import calling
from tests.api.realtime.ledger import audio_input
from tests.api.realtime.test_turns import OMNI
from tests.scripted import Stages
from tests.snippets import run_snippet
from tests.support import LLM, SENTENCES, VOICES, serving, sound_file, wer, words
from tests.tiny.requests import OPTIONS


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    """The protocol has no seed."""
    monkeypatch.setattr("secrets.randbits", lambda _: 1)


def transcript(api, data, form="audio/pcm"):
    return api.hear(sound_file(unpack(data, form), RATES[form])).text


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        pytest.param("audio/pcm", "audio/pcmu", marks=pytest.mark.extended),
        ("audio/pcmu", "audio/pcma"),
        pytest.param("audio/pcma", "audio/pcm", marks=pytest.mark.extended),
    ],
)
def test_a_spoken_turn_in_each_format(api, sent, received):
    with calling(api) as call:
        audio = {"input": {"format": {"type": sent}}, "output": {"format": {"type": received}}}
        call.update(audio=audio, max_output_tokens=20)
        call.say(SENTENCES[2])
        assert words(call.until("transcription.completed")["transcript"]) == words(SENTENCES[2])
        reply = call.reply()
        assert reply.text and reply.audio
        stages = [(span["stage"], span["task"]) for span in reply.done["timeline"]]
        assert stages == [
            *[("vad", "listen"), ("encoder", "transcribe"), ("thinker", "transcribe")],
            *[("thinker", "chat"), ("talker", "speak"), ("vocoder", "speak")],
        ]
        call.read(SENTENCES[4])
        assert wer(SENTENCES[4], transcript(api, call.reply().audio, received)) <= 0.125


@pytest.mark.parametrize("rate", [8000, 24_000])
def test_a_model_gets_the_audio_at_its_own_rate(api, rate):
    inputs = {}

    async def encoder(call):
        async for number, clip in numbered(call.inputs, call.consumed):
            inputs[call.task] = clip
            yield {"offset": number, "bulk": {"states": clip["audio"]}}

    routes = {**OMNI.routes, "chat": ("encoder", "thinker")}
    spec = replace(OMNI, routes=routes, audio_input=replace(OMNI.audio_input, sample_rate=rate))
    with serving(Stages(spec=spec, encoder=encoder).pipeline) as server, calling(server) as call:
        call.server = api  # for real speech, since the VAD drops anything else
        call.update(**audio_input(turn_detection=None))
        call.say(SENTENCES[2], silence=0)
        call.sdk.input_audio_buffer.commit()
        seconds = call.until("transcription.completed")["usage"]["seconds"]
        call.sdk.response.create()
        call.reply()
    for task in ("transcribe", "chat"):
        audio = inputs[task]["audio"]
        assert inputs[task]["sample_rate"] == rate
        assert len(audio) / rate == pytest.approx(seconds, abs=0.05)
        assert words(api.hear(sound_file(audio, rate)).text) == words(SENTENCES[2])


def test_the_snippet_in_the_docs(api, capsys):
    assert len(run_snippet("openai", api.url)["answer"]) > 24_000
    assert capsys.readouterr().out.strip()


def test_noise_and_silence_begin_no_turn(api):
    with calling(api) as call:
        call.append(
            np.concatenate([np.zeros(48_000), np.random.default_rng(0).normal(0, 0.05, 72_000)])
        )
        call.update()
        assert call.types == ["session.created", "session.updated"]


def test_a_transcription_session_gives_each_sentence(api):
    with calling(api, model="whisper-1", extra_query={"intent": "transcription"}) as call:
        call.update(**audio_input(transcription={"model": "gpt-transcribe", "language": "en"}))
        for sentence in SENTENCES[:6]:
            call.say(sentence)
        said = [call.until("completed")["transcript"] for _ in range(6)]
    assert wer(" ".join(SENTENCES[:6]), " ".join(said)) < 0.05
    assert not call.replies


def test_a_question_that_is_read_aloud_is_not_answered(api):
    question = "What is the capital of France?"
    with calling(api) as call:
        for voice in VOICES:
            call.read(question, conversation="none", audio={"output": {"voice": voice}})
        for reply in (call.reply(), call.reply()):
            assert reply.text == question
            assert words(transcript(api, reply.audio)) == words(question)
            assert [span["stage"] for span in reply.done["timeline"]] == ["talker", "vocoder"]


def test_truncation_keeps_the_words_that_a_listener_heard(api):
    with calling(api) as call:
        call.read(
            "The children played in the garden until their mother called them in for dinner and bed"
        )
        reply = call.reply()
        for ms in (3600, 2500, 1500):
            call.sdk.conversation.item.truncate(
                item_id=reply.item_id, content_index=0, audio_end_ms=ms
            )
            kept = call.remembered(reply.item_id)
            assert reply.text.startswith(kept)
            listener = words(transcript(api, reply.audio[: ms * 48]))
            assert abs(len(words(kept)) - len(listener)) <= 1


@pytest.mark.extended
def test_a_long_conversation_stays_within_the_context():
    pipeline = load_pipeline(Args(llm={"model": LLM, "context": 200}))
    with serving(pipeline) as server, calling(server) as call:
        call.update(max_output_tokens=8)
        sizes = []
        for sentence in SENTENCES * 2:
            call.ask(sentence)
            reply = call.reply()
            assert reply.text and reply.done["status"] != "failed"
            sizes.append(reply.done["usage"]["input_tokens"])
        assert 150 < max(sizes) <= 200 - 8 and sizes != sorted(sizes)
        call.ask("word " * 300)
        assert call.reply().done["status_details"]["error"]["code"] == "context_length_exceeded"
        call.ask("Hello.")
        assert call.reply().text


@pytest.mark.extended
def test_qwen3_omni_holds_a_conversation(api, tiny_omni):
    omni = {"model": str(tiny_omni.folder), **OPTIONS}
    with serving(load_pipeline(Args(omni=omni))) as server, calling(server) as call:
        call.server = api  # for a real voice to speak with
        call.update(max_output_tokens=6, instructions="", audio={"output": {"speed": 2}})
        call.sdk.response.create()
        assert call.reply().audio
        for sentence in SENTENCES[:2]:
            call.say(sentence)
            reply = call.reply()
            tasks = {(span["stage"], span["task"]) for span in reply.done["timeline"]}
            assert {(s, "chat") for s in ("encoder", "thinker", "talker", "vocoder")} <= tasks
            assert reply.text and unpack(reply.audio).std() > 0.001
        call.sdk.conversation.item.truncate(item_id=reply.item_id, content_index=0, audio_end_ms=0)
        assert call.remembered(reply.item_id) == ""
        call.read("Hello there.")
        assert call.reply().audio
