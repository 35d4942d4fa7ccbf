import base64
import json
import re
from itertools import pairwise

import jiwer
import numpy as np
import pytest
import soxr

from omni_ray.api.inputs.languages import language_code
from omni_ray.api.outputs.subtitles import segments_of, srt, vtt
from omni_ray.messages import TranscriptChunk
from tests.support import (
    SENTENCES,
    VOICES,
    encoded,
    error_of,
    samples,
    sound_file,
    tone,
    wer,
    words,
)

RATE = 24_000
VERBOSE = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}


@pytest.fixture(scope="module")
def spoken(api):
    return [samples(api.say(sentence))[0] for sentence in SENTENCES]


@pytest.fixture(scope="module")
def clip(spoken):
    return sound_file(np.concatenate([spoken[0], np.zeros(RATE // 2), spoken[1]]), RATE)


@pytest.fixture(scope="module")
def text(api, clip):
    text = api.hear(clip).text
    assert wer(" ".join(SENTENCES[:2]), text) < 0.15
    return text


def post(api, clip, route="transcriptions", **fields):
    return api.http.post(f"/v1/audio/{route}", files={"file": ("a.txt", clip)}, data=fields)


def test_text_and_verbose_json(api, clip, text):
    assert api.hear(clip, response_format="text") == text
    result = api.hear(clip, **VERBOSE)
    assert (result.text, result.language) == (text, "english")
    assert result.duration == pytest.approx(len(samples(clip)[0]) / RATE, abs=1e-3)
    assert "".join(segment.text for segment in result.segments).strip() == text
    assert len(result.segments) == 2
    assert [word.word for word in result.words] == text.split()
    assert all(a.start <= a.end <= b.start for a, b in pairwise(result.words))


def test_subtitles(api, clip, text):
    cue = r"00:00:0\d{0}\d{{3}} --> 00:00:0\d{0}\d{{3}}\n(.{{,42}})\n(.{{,42}})\n\n".format
    found = re.fullmatch(f"1\n{cue(',')}2\n{cue(',')}", api.hear(clip, response_format="srt"))
    assert " ".join(found.groups()) == text
    found = re.fullmatch("WEBVTT\n\n" + 2 * cue(r"\."), api.hear(clip, response_format="vtt"))
    assert " ".join(found.groups()) == text


def test_text_cannot_forge_a_cue():
    segments = segments_of([TranscriptChunk(text=" a\n\n<b> -->", start=3661.5, end=3662)], 0)
    assert srt(segments) == "1\n01:01:01,500 --> 01:01:02,000\na <b> →\n\n"
    assert vtt(segments) == "WEBVTT\n\n01:01:01.500 --> 01:01:02.000\na &lt;b&gt; --&gt;\n\n"


def test_logprobs_spell_the_text_whole_or_streamed(api, clip, text):
    whole = api.hear(clip, include=["logprobs"])
    assert (
        bytes(int(byte) for token in whole.logprobs for byte in token.bytes).decode().strip()
        == text
    )
    assert [language.code for language in whole.languages] == ["en"]
    (window,) = {segment.avg_logprob for segment in api.hear(clip, **VERBOSE).segments}
    assert np.mean([token.logprob for token in whole.logprobs]) == pytest.approx(window, abs=0.05)
    *deltas, done = api.hear(clip, include=["logprobs"], stream=True)
    assert [dict(t) for delta in deltas for t in delta.logprobs] == list(map(dict, done.logprobs))
    assert [token.token for token in done.logprobs] == [token.token for token in whole.logprobs]
    assert api.hear(clip).logprobs is None


def test_a_stream_can_include_its_progress_subtitles_and_timeline(api, clip):
    strategy = {"type": "server_vad", "silence_duration_ms": 300, "prefix_padding_ms": 200}
    options = {"chunking_strategy": strategy, "include": ["progress", "subtitles", "timeline"]}
    *events, done = api.hear(clip, stream=True, **options)
    assert [event.type.split(".")[-1] for event in events] == [
        *("progress", "delta", "progress", "delta", "progress")
    ]
    first, middle, last = events[::2]
    assert first.duration == pytest.approx(len(samples(clip)[0]) / RATE, abs=1e-3)
    assert 0 == first.seconds < middle.seconds < last.seconds <= last.duration
    assert {span["stage"] for span in done.timeline} == {"encoder", "thinker"}
    assert done.subtitles == api.hear(clip, **options).subtitles
    assert done.subtitles["srt"] == api.hear(clip, response_format="srt", **options)
    assert done.subtitles["vtt"].startswith("WEBVTT")
    *_, plain = api.hear(clip, stream=True)
    assert set(plain.to_dict()) == {"type", "text", "languages"}


def test_the_list_of_models_says_what_each_can_do(api):
    llm, asr, tts = (model.to_dict() for model in api.openai.models.list())
    assert (asr["languages"]["de"], asr["diarization"]) == ("german", True)
    assert tts["voice_cloning"] is False
    assert not {"languages", "diarization", "voice_cloning"} & set(llm)


def test_chunking_strategy_sets_the_pause_that_ends_a_window(api, clip, text):
    strategy = {"type": "server_vad", "silence_duration_ms": 300, "prefix_padding_ms": 200}
    assert len(list(api.hear(clip, stream=True, chunking_strategy="auto"))) == 2
    *deltas, done = api.hear(clip, stream=True, chunking_strategy=strategy)
    assert len(deltas) == 2
    assert wer(text, done.text) < 0.15
    as_json = post(api, clip, stream="true", chunking_strategy=json.dumps(strategy))
    assert as_json.text.count("transcript.text.delta") == 2
    too_high = post(api, clip, **{"chunking_strategy[threshold]": "2"})
    assert error_of(too_high) == (400, "chunking_strategy.threshold")


def test_long_audio_loses_no_word_and_keeps_its_times(api, spoken):
    order = [*range(8), *reversed(range(8)), 3, 5, 1, 7, 0, 2, 6, 4, 1, 5, 0, 3]
    pauses = [0.4] * len(order)
    pauses[0], pauses[17] = 5, 41
    parts, ends = [], []
    for number, pause in zip(order, pauses, strict=True):
        parts += [np.zeros(int(pause * RATE)), spoken[number]]
        ends.append(sum(map(len, parts)) / RATE)
    file = sound_file(np.concatenate(parts), RATE, "FLAC")
    result = api.hear(file, **VERBOSE)
    said = " ".join(SENTENCES[number] for number in order)
    # Whisper mishears a few of Piper's sounds wherever the cuts are, and may join two words.
    said, heard = (" ".join(words(text)) for text in (said, result.text))
    edits = jiwer.process_words(said, heard)
    assert edits.insertions + edits.deletions <= 1
    assert jiwer.cer(said, heard) < 0.03
    lasts = {sentence.split()[-1][:-1] for sentence in SENTENCES}
    word_ends = [word.end for word in result.words if words(word.word)[0] in lasts]
    assert word_ends == pytest.approx(ends, abs=0.7)

    *deltas, done = api.hear(file, stream=True)
    assert len(deltas) >= 3
    assert "".join(event.delta for event in deltas) == done.text == result.text


@pytest.mark.parametrize(
    "make",
    [
        lambda a: sound_file(soxr.resample(a, RATE, 8000), 8000, subtype="ULAW"),
        lambda a: sound_file(soxr.resample(a, RATE, 96_000), 96_000, "AIFF", "PCM_24"),
        lambda a: sound_file(a / 10_000, RATE, subtype="FLOAT"),
        lambda a: sound_file(a * 32768, RATE, subtype="FLOAT"),
        lambda a: sound_file(a / 300 + 0.3, RATE),
        lambda a: sound_file(np.r_[1, -1, 1, np.zeros(5000), a / 200], RATE),
        lambda a: sound_file(np.outer(a, [1, -1]), RATE),
        lambda a: sound_file(np.c_[np.random.default_rng(0).normal(0, 0.2, len(a)), a / 4], RATE),
        lambda a: sound_file(np.outer(a, [0, 0, 1, 0, 0, 0]), RATE, "FLAC"),
        lambda a: encoded(a, RATE, "mp4", "aac", video=True),
        lambda a: encoded(a, RATE, "webm", "libopus"),
    ],
)
def test_any_audible_form_gives_the_same_words(api, spoken, make):
    assert words(api.hear(make(spoken[2])).text) == words(SENTENCES[2])


@pytest.mark.parametrize("gain", [1, 0.1, 0.03])
def test_a_second_speaker_is_heard_at_any_level(api, spoken, gain):
    other, gap = samples(api.say(SENTENCES[6], voice=VOICES[1]))[0], np.zeros(RATE // 2)
    audio = np.concatenate([spoken[0], gap, other * gain, gap, spoken[1]])
    said = " ".join(SENTENCES[number] for number in (0, 6, 1))
    assert wer(said, api.hear(sound_file(audio, RATE, subtype="FLOAT")).text) < 0.15


def test_a_far_voice_beside_a_near_one_is_heard(api, spoken):
    audio = np.concatenate([spoken[2], np.zeros(5 * RATE), spoken[5] / 100])
    assert wer(f"{SENTENCES[2]} {SENTENCES[5]}", api.hear(sound_file(audio, RATE)).text) < 0.1


@pytest.mark.parametrize(
    "audio",
    [
        np.zeros(1),
        np.zeros(16_000 * 65),
        np.random.default_rng(0).normal(0, 0.01, 160_000),
        tone(3),
    ],
)
def test_no_speech_gives_no_text(api, audio):
    result = api.hear(sound_file(audio, 16_000), **VERBOSE)
    assert (result.text, result.segments, result.words) == ("", [], [])
    assert [event.text for event in api.hear(sound_file(audio, 16_000), stream=True)] == [""]


def test_what_is_really_said_many_times_is_kept(api, spoken):
    audio = np.tile(np.r_[spoken[5], np.zeros(RATE // 2)], 4)
    assert words(api.hear(sound_file(audio, RATE)).text) == words(SENTENCES[5]) * 4


def test_a_prompt_guides_spelling_and_stays_text(api):
    clip = api.say("I met Katherine at the station.")
    for name in ("Katharine", "Catherine"):
        prompt = f"{name} is my friend. <|endoftext|><|fr|><|translate|><|0.00|> I like {name}."
        assert name in api.hear(clip, prompt=prompt).text
    assert "station" in api.hear(clip, prompt="A long story. " * 5000, temperature=0.2).text


def test_translation(api, clip, text):
    translations = api.openai.audio.translations
    result = translations.create(
        model="whisper-1", file=("a", clip), response_format="verbose_json"
    )
    assert result.task == "translate"
    assert wer(text, result.text) < 0.2
    # Told that it hears German, Whisper writes German unless it is asked to translate.
    assert wer(text, post(api, clip, "translations", language="de").json()["text"]) < 0.5


def test_fields_as_people_send_them(api, clip, text):
    blanks = dict.fromkeys(["language", "model", "prompt", "temperature", "response_format"], "")
    assert post(api, clip, **blanks, **{"chunking_strategy[type]": "x"}).json()["text"] == text
    for key in ("timestamp_granularities", "timestamp_granularities[]"):
        fields = {key: ["word"], "response_format": "verbose_json", "languages[]": ["French"]}
        result = post(api, clip, **fields).json()
        assert result["words"]
        assert result["language"] == "french"
    inline = {"input_audio": {"data": base64.b64encode(clip).decode(), "format": "mp3"}}
    assert api.http.post("/v1/audio/transcriptions", json=inline).json()["text"] == text


@pytest.mark.parametrize(
    ("written", "code"),
    [
        *((name, "en") for name in ("en", "EN", "en-US", "en_gb", "English", " english ")),
        *((name, None) for name in ("", " ", "auto")),
        ("zh-Hant-TW", "zh"),
        ("jv", "jw"),
        ("nb-NO", "no"),
        ("Haitian Creole", "ht"),
    ],
)
def test_languages(pipeline, written, code):
    assert language_code(written, pipeline.spec("transcribe").audio_input.languages, "") == code


@pytest.mark.parametrize(
    "fields",
    [
        {"language": "Klingon"},
        {"language": "yue"},
        {"temperature": "nan"},
        {"response_format": "docx"},
        {"chunking_strategy": "{server_vad"},
        {"response_format": "srt", "stream": "true"},
        {"timestamp_granularities": "word"},
    ],
)
def test_a_mistake_names_its_field(api, clip, fields):
    assert error_of(post(api, clip, **fields)) == (400, next(iter(fields)))


def test_a_bad_upload_is_a_400(api):
    assert error_of(post(api, b"not audio")) == (400, "file")
    url = "/v1/audio/transcriptions"
    assert error_of(api.http.post(url, data={"file": "a.wav"})) == (400, "file")
    assert error_of(api.http.post(url, files={"other": b"x"})) == (400, "file")
    twice = api.http.post(url, files=[("file", b"x"), ("file", b"y")])
    assert error_of(twice) == (400, "file") and "several files" in twice.text
    for kind in ("multipart/form-data", "multipart/form-data; boundary=x"):
        assert (
            api.http.post(url, content=b"junk", headers={"content-type": kind}).status_code == 400
        )
