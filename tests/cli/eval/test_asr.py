import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.cli.eval.asr.layouts import read_utterances
from omni_ray.errors import OmniError
from omni_ray.text.wer import Errors, count_errors, whisper_normaliser, without_punctuation
from tests.cli.eval.support import WAV, evaluate, manifest, write
from tests.support import SENTENCES, samples, sound_file

HEADER = "client_id\tpath\tsentence_id\tsentence\tup_votes\tlocale\tsegment"
FLEURS_ROW = "1660\t77.wav\t你好，世界。\t你好 世界\t你 好 | 世 界 |\t3200\tFEMALE"
# Each layout's files, its list first, and the id, text and group of each utterance.
LAYOUTS = {
    "ours": (
        {
            "manifest.jsonl": ['{"file": "é.wav", "text": "a\u2028b", "language": "de"}'],
            "é.wav": WAV,
        },
        [("é.wav", "a\u2028b", "de")],
    ),
    "NeMo": (
        {
            "test_manifest.json": ['{"audio_filepath": "w/a.wav", "text": "hi", "lang": "fr"}'],
            "w/a.wav": WAV,
        },
        [("w/a.wav", "hi", "fr")],
    ),
    "LibriSpeech": (
        {
            "LibriSpeech/test-clean/1/2/1-2.trans.txt": ["1-2-0000 IT'S  A FOX"],
            "LibriSpeech/test-clean/1/2/._1-2.trans.txt": b"\x00\x05\x16\x07\xff",
            "LibriSpeech/test-clean/1/2/1-2-0000.flac": WAV,
            "LibriSpeech/test-other/3/4/3-4.trans.txt": ["3-4-0000 A HEN"],
            "LibriSpeech/test-other/3/4/3-4-0000.wav": WAV,
        },
        [("1-2-0000", "IT'S  A FOX", "en/test-clean"), ("3-4-0000", "A HEN", "en/test-other")],
    ),
    "Common Voice": (
        {
            "ga-IE/test.tsv": [HEADER, 'c\ta.mp3\t1\t"Dia\t2\tga-IE\t', "c\tb.mp3\t2\tduit\t2\tga"],
            "ga-IE/train.tsv": [HEADER, "c\tmissing.mp3\t1\tno\t2\tga-IE\t"],
            "ga-IE/clips/a.mp3": WAV,
            "ga-IE/clips/b.mp3": WAV,
        },
        [("a.mp3", "Dia", "ga"), ("b.mp3", "duit", "ga")],
    ),
    "FLEURS": (
        {"data/cmn_hans_cn/test.tsv": [FLEURS_ROW], "data/cmn_hans_cn/audio/test/77.wav": WAV},
        [("77.wav", "你好 世界", "zh")],
    ),
}


@pytest.mark.parametrize("is_from_windows", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(tmp_path, layout, is_from_windows):
    files, expected = LAYOUTS[layout]
    listing = write(tmp_path / "[sets]", files) / next(iter(files))
    if is_from_windows:
        listing.write_bytes(b"\xef\xbb\xbf" + listing.read_bytes().replace(b"\n", b"\r\n\r\n"))
    utterances = read_utterances(tmp_path / "[sets]")
    assert [(it.id, it.text, it.group) for it in utterances] == expected
    assert read_utterances(listing)[0] == read_utterances(listing.parent)[0] == utterances[0]


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({}, "has no manifest.jsonl, test.tsv or"),
        ({"dev.jsonl": "", "train.jsonl": ""}, "several manifests.*dev.jsonl, train.jsonl"),
        ({"manifest.jsonl": ["", '{"file": "a.wav"}']}, r"line 2: .*\(text: Field required"),
        ({"manifest.jsonl": ['{"file": "a.wav", "text": "", "lang": "German"}']}, "1: 'German'"),
        ({"manifest.jsonl": [json.dumps({"file": "a" * 300, "text": ""})]}, "line 1: "),
        ({"manifest.jsonl": "\n\né".encode("cp1252")}, "line 3: it is not UTF-8"),
        ({"1-2.trans.txt": ["a"]}, "line 1: it must be an utterance's id"),
        ({"test.tsv": [HEADER]}, "test.tsv lists no samples"),
        ({"test.tsv": ["path,sentence"]}, "line 1: it must be Common Voice's header"),
        ({"test.tsv": [HEADER, "c\ta.wav\t1\ta\ttab\t2\ten\t"]}, "line 2: it has 8 columns"),
        ({"test.tsv": [HEADER, "c\ta.wav"]}, "line 2: it has no `path`, or no `sentence`"),
        ({"test.tsv": [FLEURS_ROW], "audio/test.tar.gz": b""}, "unpack .*test.tar.gz"),
        ({"test.tsv": [FLEURS_ROW.replace("，", "\t")]}, "line 1: a row of FLEURS has 7"),
    ],
)
def test_a_malformed_set_names_its_fault(tmp_path, files, problem):
    with pytest.raises(OmniError, match=problem):
        read_utterances(write(tmp_path, {"a.wav": WAV, **files}))


def test_a_nemo_row_with_an_offset_sends_only_its_part(scripted, tmp_path):
    audio = np.repeat([0.25, 0.5, 0.75], 8000)
    rows = [{"audio_filepath": "a.wav", "text": "a", "offset": s, "duration": 1} for s in (1, 9)]
    write(tmp_path, {"manifest.json": [*map(json.dumps, rows)], "a.wav": sound_file(audio, 8000)})
    scripted.transcribe = lambda fields: "a"
    assert evaluate(scripted, "asr", tmp_path).failures == [None, "audio"]
    (sent,) = scripted.requests["transcribe"]
    np.testing.assert_allclose(samples(sent["file"])[0], audio[8000:16_000], atol=1e-4)


def test_each_language_has_its_own_score_and_must_meet_the_threshold(scripted, tmp_path, capsys):
    rows = [
        {"file": "a.wav", "text": "The colour of twenty-one red foxes"},
        {"file": "b.wav", "text": "Hens", "language": "en-GB"},
        {"file": "c.wav", "text": "这是 测试。", "language": "zh"},
    ]
    heard = {"a.wav": "the color of 21 red foxes.", "b.wav": "pens", "c.wav": "這是測驗"}
    files = {"manifest.jsonl": [*map(json.dumps, rows)], "words": '{"colour": "color"}'}
    write(tmp_path, files | dict.fromkeys(heard, WAV))
    scripted.transcribe = lambda fields: heard[fields["name"]]
    run = evaluate(
        scripted, "asr", tmp_path, "--threshold", "20%", "--spellings", tmp_path / "words"
    )
    assert (run.status, run.scores) == (3, {("en", "WER"): 1 / 7, ("zh", "CER"): 1 / 4})
    assert sorted(it["language"] for it in scripted.requests["transcribe"]) == ["en", "en", "zh"]
    assert "Assuming English" in capsys.readouterr().err
    chosen = evaluate(scripted, "asr", tmp_path, "--language", "zh-CN").results["samples"]
    assert [(it["id"], it["language"]) for it in chosen] == [("a.wav", "zh"), ("c.wav", "zh")]
    with pytest.raises(SystemExit, match="no samples in 'fr', only in en"):
        evaluate(scripted, "asr", manifest(tmp_path, ["fox"]), "--language", "fr")


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("I don’t\xa0know", "i do not know", Errors(0, 4)),
        ("", "thank you", Errors(2, 0)),
        ("", "", Errors(0, 0)),
        ("red fox", "", Errors(2, 2)),
    ],
)
def test_errors_after_whispers_normaliser(reference, hypothesis, expected):
    assert count_errors(reference, hypothesis, "en", whisper_normaliser()) == expected


@given(st.text(max_size=30), st.text(max_size=30), st.sampled_from(["en", "zh"]))
def test_no_transcript_is_all_errors_and_the_text_itself_is_none(text, other, language):
    def count(hypothesis):
        return count_errors(text, hypothesis, language, without_punctuation)

    assert count(text).count == 0
    assert count("").count == count("").length == count(other).length


def test_real_whisper_passes_on_speech_and_fails_on_the_wrong_text(api, tmp_path):
    clips = {f"1/2/1-2-{n}.flac": api.say(SENTENCES[n], "flac") for n in range(2)}
    for texts, status in [(SENTENCES[:2], 0), (SENTENCES[2:4], 3)]:
        lines = [f"1-2-{n} {text.upper()}" for n, text in enumerate(texts)]
        write(tmp_path, {"1/2/1-2.trans.txt": lines, **clips})
        run = evaluate(api, "asr", tmp_path, "--threshold", "20%")
        assert (run.status, run.results["settings"]["model"]) == (status, "openai/whisper-base")
