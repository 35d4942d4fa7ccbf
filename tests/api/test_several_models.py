"""Several models for a role, on every route. The output shows which model ran: see `stamped`."""

import base64
from pathlib import Path

import pytest
from playwright.sync_api import expect

from omni_ray.cli import main
from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.media.raw import unpack
from tests.api.realtime.caller import calling
from tests.browser import playground
from tests.stamped import number_in, stamped_families
from tests.support import SENTENCES, TTS, VOICES, error_of, serving, sound_file, tone

MODELS = {
    "asr": ["1", {"model": "2", "aliases": ["whisper-large"]}],
    "llm": ["1", {"model": "2", "name": "gpt-4o", "aliases": ["big"], "tools": True}],
    "tts": [
        {"model": "1", "voices": ["ann", "bo"]},
        {"model": "2", "voices": ["af_bella", "af_sky", "Bo", "nova"], "mixes_voices": True},
        {"model": "3", "voices": [], "clones": True},
    ],
}
for entry in MODELS["tts"]:
    entry["name"] = f"org/tts{entry['model']}"
CLIP = sound_file(tone(2), 16_000)
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def models():
    with stamped_families():
        return load_pipeline(Args(**MODELS))


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    with serving(models, voice_store=str(tmp_path_factory.mktemp("store"))) as server:
        for name in ("mine", "default", "echo"):
            assert store(server, name).status_code == 200
        yield server


@pytest.fixture(scope="module")
def real_voices():
    """One checkpoint twice, with a voice each."""
    entries = [{"model": TTS, "name": voice[6:-7], "voice": voice} for voice in VOICES]
    with serving(load_pipeline(Args(tts=entries))) as server:
        yield server


@pytest.fixture(scope="module")
def speech(real_voices):
    """The VAD passes no tone on to a model."""
    return real_voices.say(SENTENCES[0])


def store(server, name):
    fields = {"name": name, "consent": "mine", "ref_text": "Ah."}
    return server.http.post("/v1/audio/voices", data=fields, files={"audio_sample": CLIP})


def speak(server, **fields):
    body = {"input": "Hi", "response_format": "pcm", **fields}
    return server.http.post("/v1/audio/speech", json=body)


def test_each_real_voice_is_spoken_by_its_own_entry(real_voices):
    first, second = (speak(real_voices, voice=voice, seed=1).content for voice in VOICES)
    assert len(first) > 4800 and len(second) > 4800 and first != second
    assert speak(real_voices, seed=1).content == first
    assert speak(real_voices, model="john", voice="alloy", seed=1).content == second


def test_every_model_is_listed_with_each_default_first(server):
    speakers = ["org/tts1", "org/tts2", "org/tts3"]
    listed = [model.id for model in server.openai.models.list()]
    assert listed == ["llm-1", "gpt-4o", "asr-1", "asr-2", *speakers]
    assert [m["id"] for m in server.http.get("/v1/audio/models").json()["models"]] == speakers
    found = {"gpt-4o": "gpt-4o", "big": "gpt-4o", "gpt-4": "llm-1", "tts-1": "org/tts1"}
    assert {name: server.openai.models.retrieve(name).id for name in found} == found


def test_every_listed_voice_reaches_the_model_that_it_is_listed_with(server):
    voices = server.http.get("/v1/audio/voices").json()["voices"]
    assert [voice["id"] for voice in voices] == [
        *("ann", "bo", "af_bella", "af_sky", "org/tts2/Bo", "nova"),
        *("org/tts3/default", "echo", "mine"),
    ]
    for voice in voices:
        assert number_in(speak(server, voice=voice["id"]).content) // 10 == 11 * int(
            voice["model"][-1]
        )


@pytest.mark.parametrize("route", ["transcriptions", "translations"])
@pytest.mark.parametrize(
    ("model", "text"), [("", "11"), ("whisper-1", "11"), ("asr-2", "22"), ("whisper-large", "22")]
)
def test_model_picks_the_transcriber(server, speech, route, model, text):
    response = server.http.post(f"/v1/audio/{route}", data={"model": model}, files={"file": speech})
    assert response.json()["text"] == text


@pytest.mark.parametrize(
    ("model", "name", "text"),
    [("gpt-4", "llm-1", "111"), ("gpt-4o", "gpt-4o", "222"), ("big", "gpt-4o", "222")],
)
def test_model_picks_the_llm_and_the_voice_its_speaker(server, model, name, text):
    audio = {"voice": "af_sky", "format": "pcm16"}
    reply = server.openai.chat.completions.create(
        model=model, messages=HI, modalities=["text", "audio"], audio=audio
    )
    spoken = reply.choices[0].message.audio
    assert (reply.model, spoken.transcript) == (name, text)
    assert number_in(base64.b64decode(spoken.data)) == 221


def test_a_model_of_another_role_or_of_none_is_refused(server):
    wrong = server.http.post("/v1/chat/completions", json={"model": "asr-2", "messages": HI})
    assert error_of(wrong) == (400, "model") and "use 'llm-1' or 'gpt-4o'" in wrong.text
    assert error_of(speak(server, model="missing")) == (404, "model")


@pytest.mark.parametrize(
    ("model", "voice", "number"),
    [
        *(("", name, 110) for name in ("", "default", "alloy", "af_heart")),
        ("tts-1", "bo", 111),
        ("tts-1", "AF_BELLA", 220),
        ("tts-1", "nova", 223),
        ("tts-1", "af_bella(2)+af_sky", 229),
        ("tts-1", "mine", 339),
        ("tts-1", "org/tts2/default", 220),
        ("org/tts1", "nova", 110),
        ("org/tts1", "echo", 110),
        ("org/tts2", "alloy", 220),
        ("org/tts2", "bo", 222),
        ("org/tts3", "alloy", 339),
    ],
)
def test_the_model_and_the_voice_pick_the_speaker(server, model, voice, number):
    assert number_in(speak(server, model=model, voice=voice).content) == number


@pytest.mark.parametrize(
    ("model", "voice", "problem"),
    [
        ("org/tts1", "af_bella", "a voice of 'org/tts2', not of 'org/tts1'"),
        ("org/tts1", "af_bella+af_sky", "a voice of 'org/tts2'"),
        ("org/tts1", "org/tts2/bo", "a voice of 'org/tts2'"),
        ("org/tts1", "mine", "'org/tts1' cannot clone"),
        ("org/tts3", "ann", "a voice of 'org/tts1'"),
        ("", "af_bella+ann", "'org/tts2' has no voice 'ann' to mix"),
        ("", "af_bella+", "not a mix"),
        ("", "nobody", "there is no voice 'nobody'"),
        ("", "org/tts9/ann", "there is no voice"),
    ],
)
def test_a_voice_that_its_model_lacks_is_refused(server, model, voice, problem):
    response = speak(server, model=model, voice=voice)
    assert error_of(response) == (400, "voice") and problem in response.text


def test_a_mix_reaches_the_talker_with_exact_names(server, models):
    speak(server, voice=" AF_Sky (1.5) + bo(1)")
    talkers = models.stages["talker"].host._models.values()
    asked = [call.request["voice"] for talker in talkers for call in talker.calls]
    assert "af_sky(1.5)+Bo" in asked


def test_a_clip_goes_to_the_first_model_that_clones(server):
    clip = base64.b64encode(CLIP).decode()
    assert number_in(speak(server, model="tts-1", voice="ann", ref_audio=clip).content) == 339
    assert error_of(speak(server, model="org/tts1", ref_audio=clip)) == (400, "ref_audio")
    assert error_of(store(server, "af_sky")) == (409, "name")


def answer(call, **response):
    call.ask("Hi", **response)
    reply = call.reply()
    return reply.text, number_in(reply.audio)


def test_a_session_and_each_of_its_responses_choose(server):
    with calling(server, model="big") as call:
        assert answer(call) == ("222", 110)
        assert answer(call, model="llm-1", audio={"output": {"voice": "mine"}}) == ("111", 339)
        call.update(audio={"output": {"voice": "af_sky"}})
        assert answer(call) == ("222", 221)
        call.update(model="llm-1")
        assert answer(call) == ("111", 221)
        call.sdk.session.update(session={"tools": [{"type": "function", "name": "f"}]})
        assert "'llm-1' cannot call tools" in call.until("error")["error"]["message"]
        call.update(model="big", tools=[{"type": "function", "name": "f"}])


def test_a_session_that_names_a_speaker_reads_aloud_with_it(server):
    with calling(server, model="org/tts2") as call:
        assert call.session["audio"]["output"]["voice"] == "af_bella"
        assert answer(call) == ("Hi", 220)
        call.sdk.session.update(session={"audio": {"output": {"voice": "ann"}}})
        assert call.until("error")["error"]["param"] == "session.audio.output.voice"


@pytest.mark.parametrize(
    ("model", "transcriber", "text"),
    [("gpt-realtime", None, "11"), ("big", "asr-2", "22"), ("asr-2", None, "22")],
)
def test_a_session_chooses_its_transcriber(server, real_voices, model, transcriber, text):
    with calling(server, model=model) as call:
        transcription = {"model": transcriber} if transcriber else {}
        call.update(audio={"input": {"transcription": transcription, "turn_detection": None}})
        call.append(unpack(real_voices.say(SENTENCES[0], "pcm")))
        call.sdk.input_audio_buffer.commit()
        assert call.until("transcription.completed")["transcript"] == text


def test_the_commands_take_a_model(server, speech, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("in.wav").write_bytes(speech)
    main(["speak", "Hi", "-o", "out.pcm", "--model", "org/tts2", "--url", server.url])
    main(["transcribe", "in.wav", "--model", "asr-2", "--url", server.url])
    main(["chat", "Hi", "--model", "big", "--url", server.url])
    assert number_in(Path("out.pcm").read_bytes()) == 220
    assert capsys.readouterr().out.split() == ["22", "222"]


def test_the_playground_offers_each_choice(server, speech):
    with playground(server, viewport={"width": 360, "height": 700}) as page:
        page.get_by_label("LLM").select_option("gpt-4o")
        page.get_by_label("Transcriber").select_option("asr-2")
        page.get_by_label("Message").press_sequentially("Hi\n")
        expect(page.locator(".assistant .words")).to_have_text("222")
        page.locator("#file").set_input_files(
            {"name": "a.wav", "mimeType": "audio/wav", "buffer": speech}
        )
        expect(page.locator(".file .words")).to_have_text("22")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
