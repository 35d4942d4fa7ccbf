"""`omni-ray detect`."""

import io
import json
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from omni_ray.cli import main
from omni_ray.media.recording import Recording
from omni_ray.watermark.detection import WatermarkScore, detect_in
from omni_ray.watermark.perth import FILE, MAKERS_WEIGHTS
from tests.mock_hub import mock_hub
from tests.support import sound_file, tone
from tests.watermark.support import perth_marked, score


@pytest.fixture(scope="module")
def folder(tmp_path_factory, speech):
    folder, marked = tmp_path_factory.mktemp("clips"), perth_marked(speech)
    dither = np.random.default_rng(0).integers(-1, 2, 48_000) / 2**15
    for name, audio in {
        "marked": marked,
        "plain": speech,
        "stereo": np.stack([marked, marked], axis=1),
        "silent": np.zeros(48_000),
        "dither": dither,
        "short": np.pad(marked[12_000:19_000], 24_000),
        "click": marked[12_000:12_005],
    }.items():
        (folder / f"{name}.wav").write_bytes(sound_file(audio, 24_000))
    (folder / "junk.wav").write_bytes(b"junk")
    (folder / "empty.wav").touch()
    return folder


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_without_audioseal_it_looks_for_perth(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "audioseal", None)
    main(["detect", "marked.wav"])
    shown, errors = capsys.readouterr()
    assert shown.endswith(" (watermarked)\nmethod: perth\n") and not errors
    with pytest.raises(SystemExit, match=r"install omni-ray\[watermark\]"):
        main(["detect", "marked.wav", "--method", "audioseal"])


def test_it_looks_for_each_method_whose_weights_can_be_had(
    tiny_seal, tmp_path, capsys, monkeypatch
):
    cache = os.environ["OMNI_RAY_CACHE"]

    def found():
        main(["detect", "--json", "marked.wav", "plain.wav"])
        shown, errors = capsys.readouterr()
        return [json.loads(line) for line in shown.splitlines()], errors

    with mock_hub(tmp_path) as hub:
        monkeypatch.setenv("OMNI_RAY_CACHE", cache)  # which has Perth's weights
        hub.fail(".", 503, times=1)
        (marked, plain), errors = found()
        assert (marked["verdict"], plain["verdict"]) == ("watermarked", "not watermarked")
        assert (marked["file"], marked["method"], marked["message"]) == (
            "marked.wav",
            "perth",
            None,
        )
        assert "not looking for audioseal" in errors and len(hub.requests) == 1
        main(["detect", "--json", "--model", str(tiny_seal), "marked.wav", "plain.wav"])
        sealed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        hub.push("facebook/audioseal", {it.name: it.read_bytes() for it in tiny_seal.iterdir()})
        pairs = zip((marked, plain), sealed, strict=True)
        best = [max(pair, key=lambda it: it["score"]) for pair in pairs]
        assert found() == (best, "")


def test_a_models_method_is_known_by_its_files(tmp_path, capsys):
    (tmp_path / FILE).symlink_to(MAKERS_WEIGHTS.path())
    main(["detect", "marked.wav", "--model", str(tmp_path)])
    assert "(watermarked)\nmethod: perth" in capsys.readouterr().out


def test_each_file_gets_an_answer_and_a_bad_one_stops_nothing(capsys):
    bad = {"junk.wav": "no known format", "empty.wav": "", "gone.wav": "No such", ".": "directory"}
    good = {"marked": "watermarked", "plain": "not watermarked", "stereo": "watermarked"}
    good |= {"silent": "silent", "dither": "silent"}
    good |= {"short": "too short to tell", "click": "too short to tell"}
    with pytest.raises(SystemExit, match="4 of 11 files could not be read"):
        main(["detect", "--method", "perth", *bad, *(f"{name}.wav" for name in good)])
    shown, errors = capsys.readouterr()
    for line, (name, verdict) in zip(shown.splitlines(), good.items(), strict=True):
        assert line.startswith(f"{name}.wav: score: ") and f"({verdict})" in line
    for line, (name, problem) in zip(errors.splitlines(), bad.items(), strict=True):
        assert line.startswith(f"omni-ray: {name}: ") and problem in line


@pytest.mark.parametrize(
    ("seconds", "value", "verdict"),
    [
        (1, 0.4, "not watermarked"),
        (1, 0.7, "too short to tell"),
        (1, 0.95, "watermarked"),
        (3, 0.7, "watermarked"),
    ],
)
def test_a_short_clip_needs_a_higher_score(detector, seconds, value, verdict):
    scripted = SimpleNamespace(
        sample_rate=16_000,
        short_threshold=detector.short_threshold,
        score=lambda _: WatermarkScore(value),
    )
    assert detect_in(io.BytesIO(sound_file(tone(seconds), 16_000)), scripted).verdict == verdict


def test_a_long_file_is_read_in_windows_and_its_silence_does_not_count(
    detector, speech, monkeypatch
):
    sizes, read = [], Recording.read

    def counted(recording, start, count):
        sizes.append(count)
        return read(recording, start, count)

    monkeypatch.setattr(Recording, "read", counted)
    audio = np.concatenate([perth_marked(speech), np.zeros(70 * 24_000), perth_marked(speech)])
    assert score(detector, audio) > 0.95 and max(sizes) <= 30 * detector.sample_rate
    audio[: len(speech)] = speech
    assert score(detector, audio) == pytest.approx(0.5, abs=0.1)
