"""`omni-ray download`, and the commits that the application hands to its replicas."""

import sys

import pytest
import yaml
from click.testing import CliRunner
from huggingface_hub import constants
from onnx.parser import parse_model
from ray.serve.scripts import cli as serve_cli

from deployments import app
from deployments.launch.download import main as download
from omni_ray.checkpoint.cache import RepoCache
from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.media.smart_turn import SmartTurn
from omni_ray.models import open_models
from tests.checkpoint.toy import NAME, WEIGHTS, llm_files, zero_part
from tests.mock_hub import mock_hub

TURN, SEAL, VOICES = "acme/turn", "acme/seal", "acme/voices"
GRAPH = """
    <ir_version: 8, opset_import: ["" : 13]>
    mean (float[1, 80, 800] input_features) => (float[1, 1, 1] logits) {
        logits = ReduceMean(input_features)
    }
"""
ARGS = {
    "asr": "acme/whisper",
    "llm": [NAME, {"model": "far", "base_url": "http://127.0.0.1:9/v1"}],
    "tts": {"model": VOICES, "voices": ["ann"]},
    "watermark": {"model": SEAL},
    "turn_detector": {"model": TURN, "file": "turn.onnx"},
    "speaker_encoder": False,
}
WHISPER = {"model_type": "whisper", "vocab_size": 51865}


def push_all(hub):
    voices = {f"{name}.onnx{end}": {} for name in ("ann", "bo") for end in ("", ".json")}
    repos = {
        "acme/whisper": {"config.json": WHISPER, "vocab.json": {}, WEIGHTS: b"whisper"},
        NAME: llm_files(),
        VOICES: voices,
        SEAL: {"generator_streaming.pth": b"mark", "detector_streaming.pth": b"find"},
        TURN: {"turn.onnx": parse_model(GRAPH).SerializeToString()},
    }
    return {name: hub.push(name, files) for name, files in repos.items()}


@pytest.fixture
def hub(tmp_path):
    with mock_hub(tmp_path) as hub:
        push_all(hub)
        yield hub


def config_of(folder, args):
    gpu = {"name": "thinker", "ray_actor_options": {"num_gpus": 4}}
    application = {"import_path": "deployments.app:build", "args": args, "deployments": [gpu]}
    (path := folder / "config.yaml").write_text(yaml.safe_dump({"applications": [application]}))
    return str(path)


def cached(hub):
    return list(hub.cache.glob("*/snapshots/*/*"))


def test_it_fetches_what_is_needed_at_the_latest_commits(hub, tmp_path, monkeypatch, capsys):
    download(config := config_of(tmp_path, ARGS), None, None)
    assert sorted(path.name for path in cached(hub)) == [
        *("ann.onnx", "ann.onnx.json", "config.json", "config.json", "generation_config.json"),
        *("generator_streaming.pth", WEIGHTS, WEIGHTS, "tokenizer_config.json", "turn.onnx"),
        "vocab.json",
    ]
    commits = push_all(hub)
    download(config, None, None)
    printed = capsys.readouterr().out
    assert all(f"{name}: commit {commit}" in printed for name, commit in commits.items())
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    download(config, None, None)
    assert capsys.readouterr().out in printed
    models = open_models(args := Args(**ARGS))
    assert commits[SEAL] in models[-1].watermark.file("generator").parts
    SmartTurn(args.turn_detector)


def test_it_repairs_every_damaged_file_and_fetches_no_other(hub, tmp_path, capsys):
    download(config := config_of(tmp_path, ARGS), None, None)
    sound = {path: path.read_bytes() for path in cached(hub)}
    for path in (damaged := [path for path in sound if path.name != "vocab.json"]):
        zero_part(path)
    hub.requests.clear()
    download(config, None, None)
    assert {path: path.read_bytes() for path in sound} == sound
    assert capsys.readouterr().out.count("Repaired") == len(damaged)
    assert not [request for request in hub.requests if "vocab.json" in request]


def test_it_names_a_damaged_file_in_a_folder(hub, tmp_path):
    (folder := tmp_path / "llm").mkdir()
    for file, data in hub.commits[NAME, hub.refs[NAME, "main"]].items():
        (folder / file).write_bytes(data[:100] if file == WEIGHTS else data)
    with pytest.raises(ConfigError, match=f"is damaged.*replace {folder / WEIGHTS}"):
        download(config_of(tmp_path, {"llm": str(folder)}), None, None)


def test_the_application_holds_commits_and_no_branch(hub, monkeypatch):
    monkeypatch.setattr(app, "forward_logs", lambda: None)
    commits = push_all(hub)
    settings, _, stages, *_ = app.build(ARGS)._bound_deployment.init_args
    push_all(hub)
    _, models, *_ = stages["vocoder"]._bound_deployment.init_args
    assert settings.turn_detector.revision == commits[TURN]
    assert commits[SEAL] in models[-1].watermark.file("generator").parts
    assert [model.checkpoint.revision for model in models] == [
        commits.get(model.checkpoint.name) for model in models
    ]


def test_a_build_keeps_the_offline_commit_until_the_new_weights_are_here(
    hub, tmp_path, monkeypatch
):
    def offline_commits():
        return {name: RepoCache(name).commit("main") for name in first}

    monkeypatch.setattr(app, "forward_logs", lambda: None)
    monkeypatch.setenv("OMNI_RAY_HUB_RETRY_SECONDS", "0")
    first = push_all(hub)
    download(config_of(tmp_path, ARGS), None, None)
    second = push_all(hub)
    hub.fail(r"HEAD .*\.(safetensors|onnx|pth)$", 503, times=2)  # the watermark and the detector
    app.build(ARGS)
    assert offline_commits() == first
    for model in open_models(Args(**ARGS)):
        for file in model.weight_files():
            model.checkpoint.path(file)
    app.build(ARGS)
    assert offline_commits() == second


def test_serve_build_says_what_to_run_instead(monkeypatch):
    monkeypatch.delitem(sys.modules, "deployments.app")
    monkeypatch.setattr(sys, "path", [*sys.path])
    result = CliRunner().invoke(serve_cli, ["build", "deployments.app:build"])
    assert result.exit_code == 1
    assert "Run `omni-ray config" in result.output
