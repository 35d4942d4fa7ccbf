"""A remote LLM's options, its start, and its place in a plan."""

import pickle
import subprocess
import sys

import pytest
import yaml

from deployments.launch import plan
from deployments.launch.preflight import prepare, read_config
from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.models import open_models
from tests.e2e.servers import write_config
from tests.models.remote_llm.asking import KEY, VARIABLE, remote_pipeline, reply_of, text_of
from tests.upstream import MODEL, says


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"base_url": "127.0.0.1:8080/v1"}, "base_url: it must be an address"),
        ({"base_url": "http://127.0.0.1:99999/v1"}, "base_url: it must be an address"),
        ({"base_url": None}, "base_url"),
        ({"base_url": "http://me:hunter2@127.0.0.1/v1"}, "no credentials"),
        ({"base_url": "http://me:hunter2/@127.0.0.1/v1"}, "base_url"),
        ({"base_url": "http://127.0.0.1/v1?api-key=hunter2"}, "no credentials"),
        ({"api_key_env": "gsk_hunter2"}, "api_key_env: it must be a variable's name"),
        ({"api_key": "hunter2"}, "api_key: unknown key .*api_key_env"),
        ({"extra_body": {"stream": False}}, "only a request can set stream"),
        ({"timeout_seconds": 0}, "timeout_seconds"),
        ({"revision": "main"}, "revision"),
    ],
)
def test_a_bad_option_is_named_and_not_quoted(upstream, options, problem):
    with pytest.raises(ConfigError, match=problem) as refusal:
        open_models(Args(llm=upstream.config(**options)))
    assert "hunter2" not in refusal.value.message


@pytest.mark.parametrize("value", [None, " ", "hunter2 hunter2", "hunter2é"])
def test_a_missing_or_broken_key_stops_only_the_thinker(upstream, monkeypatch, value):
    monkeypatch.delenv(VARIABLE)
    if value:
        monkeypatch.setenv(VARIABLE, value)
    open_models(Args(llm=upstream.config(api_key_env=VARIABLE)))
    with pytest.raises(ConfigError, match=f"api_key_env: {VARIABLE} ") as refusal:
        remote_pipeline(upstream)
    assert "hunter2" not in refusal.value.message


def test_the_key_is_sent_and_never_pickled(upstream):
    upstream.script(says("Hi."))
    models = open_models(Args(llm=upstream.config(api_key_env=VARIABLE)))
    assert KEY.encode() not in pickle.dumps(models)
    reply_of(remote_pipeline(upstream))
    reply_of(load_pipeline(Args(llm=upstream.config())))
    assert [headers["authorization"] for headers in upstream.headers] == [f"Bearer {KEY}", None]


@pytest.mark.parametrize("end", ["", "/", " ", "/chat/completions", "/?api-version=2024-10-21"])
def test_the_address_as_people_type_it(upstream, end):
    upstream.script(says("Hi."))
    assert text_of(reply_of(remote_pipeline(upstream, base_url=upstream.url + end))) == "Hi."
    assert upstream.paths == ["/v1/chat/completions" + "".join(end.partition("?")[1:])]


def test_the_thinker_imports_no_model_library(upstream):
    script = (
        "import sys; from omni_ray.config import Args; from omni_ray.in_process import *;"
        f"load_pipeline(Args(llm={upstream.config()})); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "omni_ray.models.remote_llm.thinker" in loaded
    assert not {"torch", "transformers"} & set(loaded)


def test_it_is_planned_with_no_download_request_or_gpu(upstream, tmp_path, capsys):
    upstream.script(says("Hi."))
    path, _ = write_config(tmp_path, args={"llm": upstream.config()})
    prepare(read_config(path, {}))
    plan.main(str(path), None, 2**34)
    assert ["thinker", MODEL, "CPU", "0.00", "-", "-", "-"] in map(
        str.split, capsys.readouterr().out.splitlines()
    )
    assert "num_gpus" not in yaml.safe_dump(read_config(path, {}, "nodes"))
    with pytest.raises(ConfigError, match="none of these models can use one"):
        read_config(path, {}, "one-gpu")
    assert not upstream.requests
