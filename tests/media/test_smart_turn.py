"""Smart Turn's features and loading. A tiny graph with its signature stands in for its weights."""

import numpy as np
import onnx
import pytest
from transformers import WhisperFeatureExtractor

from omni_ray.api.app import create_app
from omni_ray.api.realtime.jobs import TurnEndRequest, start_job
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args, parse
from omni_ray.errors import ConfigError
from omni_ray.media.raw import pack, unpack
from omni_ray.media.smart_turn import features
from omni_ray.pipeline import Job, Pipeline
from tests.scripted import SPEC
from tests.support import tone

FILE = "smart-turn-v3.2-cpu.onnx"


def graph(frames=800):
    text = f"""
        <ir_version: 8, opset_import: ["" : 13]>
        mean (float[batch, 80, {frames}] input_features) => (float[batch, 1] logits) {{
            rows = Flatten(input_features)
            means = ReduceMean<axes = [1]>(rows)
            logits = Sigmoid(means)
        }}
    """
    return onnx.parser.parse_model(text).SerializeToString()


def service_with(turn_detector):
    args = parse(Args, {"asr": "unused", "turn_detector": turn_detector}, "args")
    return Service(Pipeline([SPEC], {}), args, Signer("test"))


@pytest.mark.parametrize("seconds", [0, 0.3, 8, 11])
def test_features_equal_those_that_it_was_trained_on(seconds):
    audio = np.random.default_rng(0).normal(0.01, 0.1, int(seconds * 16_000)).astype(np.float32)
    window = np.concatenate([np.zeros(128_000, np.float32), audio])[-128_000:]
    extractor = WhisperFeatureExtractor(chunk_length=8)
    theirs = extractor(window, sampling_rate=16_000, do_normalize=True).input_features[0]
    np.testing.assert_allclose(features(audio), theirs, atol=1e-3)


async def test_a_job_runs_the_file_that_the_config_names(tmp_path):
    (tmp_path / "tuned.onnx").write_bytes(graph())
    service, clip = service_with({"model": str(tmp_path), "file": "tuned.onnx"}), pack(tone(1))
    (verdict,) = [chunk async for chunk in await start_job(TurnEndRequest(clip), service, Job())]
    expected = 1 / (1 + np.exp(-features(unpack(clip)).mean()))
    assert verdict.probability == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        (None, "is not a folder"),
        ({}, f"has no {FILE}$"),
        ({"smart-turn-v3.0.onnx": b""}, "set `file` to one of: smart-turn-v3.0.onnx"),
        ({FILE: b"version https://git-lfs.github.com/spec/v1"}, "is not a Smart Turn v3 model"),
        ({FILE: graph()[:50]}, f"it is damaged .* replace .*{FILE} with a good copy"),
        ({FILE: graph(frames=3000)}, "is not a Smart Turn v3 model"),
    ],
    ids=["missing", "empty", "older", "pointer", "truncated", "another model"],
)
def test_a_wrong_folder_stops_the_start(tmp_path, files, problem):
    for name, content in (files or {}).items():
        (tmp_path / name).write_bytes(content)
    folder = tmp_path / "missing" if files is None else tmp_path
    with pytest.raises(ConfigError, match=rf"^args\.turn_detector: .*{problem}"):
        create_app(service_with(str(folder)))


def test_it_needs_a_model_that_listens():
    with pytest.raises(ConfigError, match="turn_detector needs a model that listens"):
        parse(Args, {"tts": "unused", "turn_detector": "unused"}, "args")
