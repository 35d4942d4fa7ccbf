import base64
import io
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from tests.support import SENTENCES, TTS, VOICES, error_of, events, samples, wer, words

TEXT = " ".join(SENTENCES[:2])
FORMATS = {
    "mp3": ("audio/mpeg", b"\xff\xf3"),
    "opus": ("audio/ogg", b"OpusHead"),
    "aac": ("audio/aac", b"\xff\xf1"),
    "flac": ("audio/flac", b"fLaC"),
    "wav": ("audio/wav", b"RIFF"),
}


def post(api, **body):
    return api.http.post("/v1/audio/speech", json={"input": TEXT, "seed": 1, **body})


def from_events(response):
    return b"".join(base64.b64decode(event["audio"]) for event in events(response)[:-1])


@pytest.fixture(scope="module")
def pcm(api):
    return np.frombuffer(api.say(TEXT, "pcm"), "<i2") / 32768


@pytest.mark.parametrize("sse", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_each_format_is_one_whole_file(api, pcm, format, sse):
    response = post(api, response_format=format, stream=sse)
    content_type, mark = FORMATS[format]
    assert response.headers["content-type"].startswith("text/event-stream" if sse else content_type)
    data = from_events(response) if sse else response.content
    assert mark in data[:40]
    assert len(mark) == 2 or data.count(mark) == 1
    audio, rate = samples(data)
    audio = audio[:: rate // 24_000]
    # Lossy codecs add a little at both ends. All of the sound must be between.
    assert 0 <= len(audio) - len(pcm) < 2400
    delay = np.correlate(audio[: 24_000 + 2400], pcm[:24_000]).argmax()
    for part in (slice(0, 12_000), slice(-12_000, None)):
        assert np.corrcoef(audio[delay : delay + len(pcm)][part], pcm[part])[0, 1] > 0.9


@pytest.mark.parametrize("format", ["mp3", "opus", "flac", "wav"])
def test_libsndfile_reads_them_too(api, pcm, format):
    audio, rate = soundfile.read(io.BytesIO(api.say(TEXT, format)))
    assert len(audio) / rate == pytest.approx(len(pcm) / 24_000, abs=0.1)


def test_the_default_is_mp3_and_pcm_is_24_khz(api, pcm):
    assert post(api).headers["content-type"] == "audio/mpeg"
    with soundfile.SoundFile(io.BytesIO(api.say(TEXT))) as file:
        assert (file.channels, file.subtype, file.samplerate) == (1, "PCM_16", 24_000)
        assert np.array_equal(file.read(dtype="int16") / 32768, pcm)


@pytest.mark.parametrize("rate", [8000, 22_050, 48_000])
def test_sample_rate(api, pcm, rate):
    audio, actual = samples(api.say(TEXT, sample_rate=rate))
    assert actual == rate
    assert len(audio) / rate == pytest.approx(len(pcm) / 24_000, abs=1e-3)


def pitch(audio):
    frames = audio[: len(audio) // 1200 * 1200].reshape(-1, 1200)
    voiced = frames[frames.std(axis=1) > frames.std()]
    echoes = np.fft.irfft(np.abs(np.fft.rfft(voiced, 2400)) ** 2)[:, 60:300]
    return 24_000 / (60 + np.median(echoes.argmax(axis=1)))


@pytest.mark.parametrize("speed", [0.25, 0.7, 1.5, 4])
def test_speed_changes_the_length_and_not_the_pitch(api, pcm, speed):
    audio, _ = samples(api.say(TEXT, speed=speed))
    assert len(audio) == pytest.approx(len(pcm) / speed, rel=0.02)
    assert pitch(audio) == pytest.approx(pitch(pcm), rel=0.2)


def test_a_seed_repeats_and_no_seed_does_not(api):
    assert api.say("Hello there.", "opus") == api.say("Hello there.", "opus")
    assert (
        post(api, seed=None, input="Hello.").content != post(api, seed=None, input="Hello.").content
    )


def test_events_carry_the_same_audio_and_end_with_usage(api):
    response = post(api, stream_format="sse", response_format="pcm")
    *deltas, done = events(response)
    assert {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    assert from_events(response) == api.say(TEXT, "pcm")
    assert done["type"] == "speech.audio.done"
    assert done["usage"]["total_tokens"] > done["usage"]["input_tokens"] > 0


def test_word_times_agree_with_what_whisper_hears(api):
    text = "Well, the old captain counted 147 ships. Then he went to the market for bread."
    response = post(api, input=text, stream=True, word_timestamps=True, response_format="wav")
    timed = [word for event in events(response)[:-1] for word in event["word_timestamps"]]
    assert [word["word"] for word in timed] == text.split()
    assert all(a["start_ms"] < a["end_ms"] <= b["start_ms"] for a, b in pairwise(timed))
    options = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
    heard = {words(w.word)[0]: w.end for w in api.hear(from_events(response), **options).words}
    errors = [
        abs(w["end_ms"] / 1000 - heard[k]) for w in timed if (k := words(w["word"])[0]) in heard
    ]
    assert len(errors) > 10
    assert np.median(errors) < 0.2


@pytest.mark.extended
def test_long_text_without_punctuation_is_spoken_in_full(api):
    text = " ".join(words(" ".join(SENTENCES * 2)))
    assert wer(text, api.hear(api.say(text)).text) < 0.1


def test_markdown_and_short_forms_are_spoken_sensibly(api):
    audio = api.say(
        "## **Good** news! 🎉\n- The `ticket` costs $3.50, e.g. for [children](http://a.b)."
    )
    said = "Good news! The ticket costs $3.50, for example for children."
    assert wer(said, api.hear(audio).text) < 0.2


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("text", [" ", "...", "🎉", "[[ ]] \0"])
def test_nothing_to_say_is_a_moment_of_silence(api, text, format):
    audio, rate = samples(api.say(text, format))
    assert len(audio) / rate < 0.3
    assert np.abs(audio).max() < 1e-3


def test_voices(api):
    listed = api.http.get("/v1/audio/voices").json()
    voices = [{"id": voice, "name": voice, "model": TTS} for voice in VOICES]
    assert listed == {"voices": voices, "uploaded_voices": []}
    assert api.http.get("/v1/audio/models").json() == {"models": [{"id": TTS}]}
    first, second = (api.say(SENTENCES[0], voice=voice) for voice in VOICES)
    assert pitch(samples(second)[0]) < 0.8 * pitch(samples(first)[0])
    assert api.say(SENTENCES[0], voice="marin") == first
    assert api.say(SENTENCES[0], voice={"id": VOICES[1]}) == second
    assert api.say(SENTENCES[0], speaker=VOICES[1], instructions="Cheerful", other=None) == second


@pytest.mark.parametrize(
    "body",
    [
        {"input": ""},
        {"input": None},
        {"voice": "nobody"},
        {"speed": 0},
        {"response_format": "wma"},
        {"sample_rate": 12_345},
        {"word_timestamps": True},
        {"ref_audio": "data:audio/wav;base64,AAAA"},
        {"model": "openai/whisper-base"},
    ],
)
def test_a_mistake_names_its_field(api, body):
    assert error_of(post(api, **body)) == (400, *body)
