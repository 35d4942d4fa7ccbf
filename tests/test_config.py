import socket

import pytest
import yaml

from deployments.launch.layouts import find_config
from deployments.launch.preflight import prepare, read_config
from omni_ray import local_only
from omni_ray.config import Args, parse
from omni_ray.errors import ConfigError
from omni_ray.models import open_models, stages_of
from tests.support import ASR, LLM, TTS, VOICES


def opened(args):
    return open_models(parse(Args, args, "args"))


@pytest.mark.parametrize(
    ("args", "stages"),
    [
        ({"asr": ASR}, ["encoder", "thinker"]),
        ({"llm": {"model": LLM, "precision": "float32"}}, ["thinker"]),
        ({"tts": TTS}, ["talker", "vocoder"]),
        ({"llm": LLM, "tts": TTS}, ["thinker", "talker", "vocoder"]),
    ],
)
def test_a_config_has_only_its_models_stages(args, stages):
    assert stages_of(opened(args)) == stages


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({}, "name at least one model"),
        ({"stt": ASR}, r"args.stt: unknown key \(known here: asr, llm"),
        ({"asr": ""}, "args.asr.model"),
        ({"asr": 3}, "args.asr"),
        ({"asr": {"model": ASR, "beam": 5}}, "args.asr.beam: unknown key"),
        ({"asr": {"model": ASR, "threads": True}}, "args.asr.threads"),
        ({"llm": {"model": LLM, "engine": "magic"}}, "args.llm.engine: .*'onnx'"),
        ({"asr": ASR, "limits": {"requests": 0}}, "args.limits.requests"),
        ({"asr": ASR, "media_hosts": ["https://example.com"]}, "args.media_hosts"),
        ({"llm": {"model": LLM, "engine": "torch", "engine_args": {"a": 1}}}, "are for vllm"),
        ({"asr": ASR, "omni": ASR}, "omni fills every role"),
        ({"asr": "./nowhere"}, "args.asr: './nowhere' is not a folder"),
        ({"asr": "not a name"}, "neither a folder nor a hub id"),
        ({"llm": ASR}, "is a Whisper model; put it under asr"),
        ({"tts": {"model": TTS, "voice": "en_US-jon-medium"}}, "nearest: en_US-jo"),
        ({"llm": []}, "args.llm: the list is empty"),
        ({"llm": [LLM, None]}, r"^args.llm\[1\]: [^;]*$"),
        ({"llm": [LLM, {"model": LLM, "threads": 0}]}, r"^args.llm\[1\].threads: [^;]*$"),
        ({"asr": [ASR, {"model": ASR, "beam": 5}]}, r"^args.asr\[1\].beam: unknown key"),
        ({"llm": [LLM, ASR]}, r"^args.llm\[1\]: .* put it under asr"),
        ({"tts": [TTS, TTS]}, r"^args.tts\[1\]: args.tts\[0\] is also called .* a `name`"),
        ({"tts": [TTS, {"model": TTS, "name": "b", "aliases": [TTS]}]}, "another alias"),
        ({"omni": [LLM]}, "args.omni: it takes one model"),
    ],
)
def test_a_bad_config_gives_one_line_that_names_the_cause(args, message):
    with pytest.raises(ConfigError, match=message) as caught:
        opened(args)
    assert "\n" not in caught.value.message


def test_a_role_takes_a_list_whose_first_model_is_the_default():
    args = Args(asr=[ASR], tts=[{"model": TTS, "name": "a", "voice": VOICES[1]}, TTS])
    assert Args.model_validate(args.model_dump()) == args
    assert {role: config.name for role, config in args.roles.items()} == {"asr": None, "tts": "a"}
    served = [(model.spec.name, model.spec.voices) for model in open_models(args)]
    assert served == [(ASR, ()), ("a", VOICES[1:]), (TTS, VOICES[:1])]


def test_a_folder_that_holds_no_model_says_what_was_expected(tmp_path):
    with pytest.raises(ConfigError, match="are not those of a Qwen3-ASR model or a Whisper model"):
        opened({"asr": str(tmp_path)})


def test_the_shipped_config_is_found_by_name_and_stays_on_loopback():
    config = read_config(find_config("omni"), {"port": 0})
    assert config["http_options"] == {"host": "127.0.0.1", "port": 0}
    tts = {"model": TTS, "voices": list(VOICES)}
    args = {"asr": ASR, "llm": LLM, "tts": tts, "idle_prompt": "Are you still there?"}
    assert config["applications"][0]["args"] == args
    with pytest.raises(ConfigError, match="these configs ship: cosyvoice3, gpu-cascade, "):
        find_config("missing.yaml")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"args": {"llm": LLM}, "deployments": [{"name": "talker"}]}, "remove 'talker'"),
        ({"deployments": [{"name": "talker", "num_replica": 2}]}, "is it 'num_replicas'"),
        (
            {"deployments": [{"name": "talker", "ray_actor_options": {"num_gpus": 99}}]},
            "needs 99 GPUs",
        ),
        (
            {"args": {"llm": {"model": LLM, "engine_args": {"tensor_parallel_size": 64}}}},
            "needs 64 GPUs",
        ),
        ({"tts": TTS}, "'tts' is not a key of an application"),
        ({"deployments": [{"name": "talker", "num_replicas": -1}]}, "num_replicas"),
    ],
)
def test_mistakes_around_the_args_are_found_before_ray_starts(tmp_path, change, message):
    config = yaml.safe_load(find_config("omni").read_text())
    config["applications"][0] |= change
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(ConfigError, match=message):
        prepare(read_config(path, {"port": 0}))


@pytest.mark.parametrize("text", ["", "applications: [", "- 1", "applications: []", "\0"])
def test_a_file_that_is_no_config_is_refused(tmp_path, text):
    (path := tmp_path / "config.yaml").write_text(text)
    with pytest.raises(ConfigError, match="config"):
        prepare(read_config(path, {"port": 0}))


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=f"cannot listen on 127.0.0.1:{port}"):
            prepare(read_config(find_config("omni"), {"port": port}))


def test_local_only_has_ray_print_every_usage_line(monkeypatch):
    monkeypatch.delenv("RAY_DEDUP_LOGS", raising=False)
    assert local_only.environment()["RAY_DEDUP_LOGS"] == "0"


def test_local_only_swaps_the_home_but_keeps_what_lives_there(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CACHE_HOME", local_only.REAL_HOME):
        monkeypatch.delenv(name, raising=False)
    for name, value in local_only.environment().items():
        monkeypatch.setenv(name, value)
    assert (local_only.Path.home() / "ray_bootstrap_config.yaml").is_file()
    assert local_only.environment()["XDG_CACHE_HOME"] == str(tmp_path / ".cache")
    assert local_only.users_path("~/models") == tmp_path / "models"
