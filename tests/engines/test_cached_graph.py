"""A second start builds no graph, and no start gets a graph that was made for another."""

import json

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file, save_file

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import DecoderSpec, EngineOptions
from omni_ray.engines.onnx.graph import GraphBuilder
from omni_ray.engines.onnx.runner import OnnxRunner
from omni_ray.engines.prompt import Prompt
from omni_ray.runtime.disk_cache import UNCACHED
from omni_ray.stages import Runtime
from tests.engines.test_engines import PROMPTS, tiny


@pytest.fixture
def built(monkeypatch, tmp_path):
    """The graphs that get written to an empty cache."""
    monkeypatch.setenv("OMNI_RAY_CACHE", str(tmp_path / "cache"))
    paths, save = [], GraphBuilder.save

    def recording(*args):
        if (path := save(*args)).is_relative_to(tmp_path / "cache"):
            paths.append(path)
        return path

    monkeypatch.setattr(GraphBuilder, "save", recording)
    return paths


@pytest.fixture(params=["whole", "shards"])
def folder(tmp_path, request):
    model = tiny("qwen3", tmp_path / "whole")
    model.save_pretrained(tmp_path / "shards", max_shard_size="100KB")
    return tmp_path / request.param


def logits(folder, **options):
    checkpoint = Checkpoint.locate(str(folder))
    decoder = DecoderSpec(checkpoint, checkpoint.json("config.json"))
    runner = OnnxRunner(decoder, EngineOptions(**options), Runtime("thinker", 1))
    return runner.prefill("row", Prompt(PROMPTS[1]), PROMPTS[1])


def test_each_set_of_options_is_built_once(folder, built, monkeypatch):
    choices = [{}, {"precision": "float32"}, {"context": 64}]
    first, second = ([logits(folder, **options) for options in choices] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert len(built) == 3
    for exact in (True, False):  # one is this CPU's answer, and one another's
        monkeypatch.setattr("omni_ray.engines.onnx.cached_graph.signed_is_exact", lambda e=exact: e)
        logits(folder)
    assert len(built) == 4


def test_replaced_weights_and_an_edited_config_take_effect(folder, built):
    before = logits(folder, precision="float32")
    for path in folder.glob("*.safetensors"):
        if "lm_head.weight" in (tensors := load_file(path)):
            save_file(tensors | {"lm_head.weight": -tensors["lm_head.weight"]}, path)
    np.testing.assert_allclose(logits(folder, precision="float32"), -before, atol=1e-5)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 1.0}))
    assert not np.allclose(logits(folder, precision="float32"), -before, atol=0.01)


def test_a_graph_that_cannot_be_cached_keeps_no_space_in_the_temporary_folder(
    folder, built, monkeypatch
):
    expected = logits(folder)
    monkeypatch.setenv("OMNI_RAY_CACHE", "/dev/null/cache")
    checkpoint = Checkpoint.locate(str(folder))
    decoder = DecoderSpec(checkpoint, checkpoint.json("config.json"))
    runner = OnnxRunner(decoder, EngineOptions(), Runtime("thinker", 1))
    assert not [it.path for it in psutil.Process().memory_maps() if UNCACHED in it.path]
    np.testing.assert_array_equal(runner.prefill("row", Prompt(PROMPTS[1]), PROMPTS[1]), expected)
