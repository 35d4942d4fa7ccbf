"""Kokoro's files and options, and the parts of it that need no weights."""

import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Args
from omni_ray.errors import ConfigError, InvalidRequest
from omni_ray.in_process import load_pipeline
from omni_ray.models import open_models
from omni_ray.models.kokoro import g2p
from omni_ray.models.kokoro.talker import cut_to_fit
from omni_ray.models.kokoro.voices import MOST_TOKENS
from omni_ray.models.kokoro.windows import (
    LONGEST_WINDOW,
    SHORTEST_WINDOW,
    generator_frames,
    window_end,
)
from tests.kokoro import FILES, kokoro_folder
from tests.support import TTS


def opened(folder=None, **options):
    (model,) = open_models(Args(tts={"model": str(folder or kokoro_folder()), **options}))
    return model


@pytest.fixture
def folder(tmp_path):
    """The model with one voice, as a folder that a test can alter."""
    for file in (*FILES, "voices/bf_emma.bin"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).symlink_to(kokoro_folder() / file)
    return tmp_path


def test_every_voice_is_served_unless_some_are_listed(folder):
    voices = opened().spec.voices
    assert (voices[0], len(voices)) == ("af_heart", 54)
    assert opened(voice="bf_emma").spec.voices == ("bf_emma", *sorted(set(voices) - {"bf_emma"}))
    assert opened(folder).spec.voices == ("bf_emma",)
    listed = opened(voice="af_bella(2)+af_sky", voices=["ef_dora"])
    assert listed.spec.voices == ("af_bella(2)+af_sky", "ef_dora", "af_bella", "af_sky")
    assert len(listed.weight_files()) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"voice": "af_hart"}, r"no voice 'af_hart' \(nearest: af_heart"),
        ({"voices": ["af_sky+af_bela"]}, "no voice 'af_bela'"),
        ({"voice": "af_sky(0)+af_bella"}, "weight of 'af_sky'"),
        ({"onnx_file": "model.onnx"}, "set `onnx_file` to one of onnx/model.onnx"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        opened(**options)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("voices/bf_emma.bin", "has no voices.*voices/af_heart.bin"),
        ("tokenizer.json", "has no tokenizer.json"),
        ("onnx/model.onnx", "has no onnx/model.onnx"),
    ],
)
def test_a_missing_file_is_named(folder, file, message):
    (folder / file).unlink()
    with pytest.raises(ConfigError, match=message):
        opened(folder)


def test_a_voices_name_must_give_a_language(folder):
    (folder / "voices/mine.bin").symlink_to(kokoro_folder() / "voices/af_sky.bin")
    assert opened(folder).spec.voices == ("bf_emma",)
    with pytest.raises(ConfigError, match="rename the voice 'mine'"):
        opened(folder, voice="mine")


def test_a_pointer_in_place_of_a_voice_is_fatal(folder):
    (folder / "voices/af_sky.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ConfigError, match=r"af_sky\.bin .* is not a Kokoro voice"):
        load_pipeline(Args(tts=str(folder)))


def test_another_graph_is_fatal(folder):
    other = Checkpoint.locate(TTS).path("en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    (folder / "onnx/other.onnx").symlink_to(other)
    with pytest.raises(ConfigError, match=r"other\.onnx is not Kokoro"):
        load_pipeline(Args(tts={"model": str(folder), "onnx_file": "onnx/other.onnx"}))


@pytest.mark.parametrize(
    ("voice", "module", "library", "extra"),
    [("jf_alpha", "japanese", "pyopenjtalk", "ja"), ("zf_xiaoyi", "mandarin", "rjieba", "zh")],
)
def test_a_language_without_its_extra_is_refused(monkeypatch, voice, module, library, extra):
    g2p._load.cache_clear()
    monkeypatch.delitem(sys.modules, f"{g2p.__name__}.{module}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InvalidRequest, match=rf"'{voice}' .* needs omni-ray\[{extra}\]"):
        g2p.g2p_for(voice)


@given(st.lists(st.sampled_from(["a" * 7, "b" * 200, " ", ", "]), max_size=60).map("".join))
def test_pieces_fit_the_model_and_lose_nothing(phonemes):
    pieces = list(cut_to_fit(phonemes))
    assert "".join(pieces) == phonemes
    assert max(map(len, pieces)) <= MOST_TOKENS
    assert len(pieces) == 1 or min(map(len, pieces)) > MOST_TOKENS // 4


def test_a_piece_ends_at_a_pause_if_there_is_one():
    first = "word " * 50 + "stop, "
    assert next(cut_to_fit(first + "word " * 70)) == first


@given(st.integers(1, 3000), st.integers(0, 3000), st.floats(0.25, 4))
def test_windows_cover_a_clause_and_none_is_short_or_huge(frames, offset, speed):
    energy = np.random.default_rng(frames).standard_normal(2 * frames)
    edges = [0]
    while edges[-1] < frames:
        edges.append(window_end(energy, edges[-1], offset + edges[-1], speed))
    assert edges[-1] == frames
    assert min(np.diff(edges)) >= min(frames, SHORTEST_WINDOW / min(speed, 1))
    assert max(np.diff(edges)) < 2 * LONGEST_WINDOW
    for start, end in pairwise(edges):
        run = generator_frames(start, end, frames, 0)
        assert run[run.index(start) :][: end + 1 - start] == list(
            range(start, min(end + 1, frames))
        )
        assert 0 <= min(run) <= max(run) < frames
