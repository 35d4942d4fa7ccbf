"""Revisions, retries and refusals, against a hub on loopback."""

import os
import pickle
import shutil
import time
from email.utils import formatdate

import huggingface_hub
import pytest

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError
from tests.checkpoint.toy import NAME, WEIGHTS, fetched, llm_files, opened
from tests.mock_hub import TOKEN

STEPS = ["GET /api", "HEAD .*safetensors", "GET .*safetensors"]


def test_a_replica_on_a_new_node_gets_the_commit_that_was_opened(hub):
    first = hub.push(NAME, llm_files(1))
    sent = pickle.dumps(opened())
    hub.push(NAME, llm_files(2))
    shutil.rmtree(hub.cache)
    replica = pickle.loads(sent).checkpoint
    assert replica.revision == first
    assert replica.json("config.json")["v"] == 1
    assert replica.path(WEIGHTS).read_bytes() == llm_files(1)[WEIGHTS]


def test_an_old_cached_config_never_meets_new_weights(hub):
    hub.push(NAME, llm_files(1))
    old = opened()  # which caches the config, and no weights
    hub.push(NAME, llm_files(2))
    new = fetched()
    assert new.json("config.json")["v"] == 2
    assert new.path(WEIGHTS).read_bytes() == llm_files(2)[WEIGHTS]
    assert old.checkpoint.path(WEIGHTS).read_bytes() == llm_files(1)[WEIGHTS]


def test_the_version_follows_the_commit(hub):
    first = hub.push(NAME, llm_files(1))
    hub.refs[NAME, "refs/pr/1"] = first
    before = opened().spec.id
    hub.push(NAME, llm_files(2))
    assert opened().spec.id != before
    assert opened(revision=first).spec.id == opened(revision="refs/pr/1").spec.id == before


def test_a_checkpoint_that_was_made_without_a_commit_follows_its_branch(hub):
    checkpoint = Checkpoint(NAME, frozenset([WEIGHTS]))
    for version in (1, 2):
        hub.push(NAME, llm_files(version))
        assert checkpoint.path(WEIGHTS).read_bytes() == llm_files(version)[WEIGHTS]


def test_a_warm_start_asks_once_and_a_pinned_one_never(hub):
    commit = hub.push(NAME, llm_files())
    fetched()
    hub.requests.clear()
    fetched(revision=commit)
    assert hub.requests == []
    fetched()
    assert hub.requests == [f"GET /api/models/{NAME}"]


@pytest.mark.parametrize("status", [429, 503, 401, 200, None, "offline", "closed"])
def test_a_cached_model_starts_at_once_without_the_hub(hub, waits, go_offline, status):
    commit = hub.push(NAME, llm_files(), "v1")
    fetched(revision="v1")
    if status == "offline":
        go_offline()
    elif status == "closed":
        hub.shutdown()
        hub.server_close()
    else:
        hub.fail("", status)
    checkpoint = fetched(revision="v1")
    assert (checkpoint.revision, checkpoint.files) == (commit, set(llm_files()))
    assert waits == []


def test_only_an_adopted_commit_is_used_offline(hub, go_offline):
    first = hub.push(NAME, llm_files(1))
    fetched()
    second = hub.push(NAME, llm_files(2))
    newer = fetched()
    go_offline()
    assert fetched().revision == first
    newer.adopt()
    assert fetched().revision == second
    assert second in huggingface_hub.hf_hub_download(NAME, WEIGHTS)
    assert huggingface_hub.scan_cache_dir(hub.cache).warnings == []


def test_a_read_only_cache_keeps_its_commit(hub, monkeypatch):
    first = hub.push(NAME, llm_files(1))
    fetched()
    hub.push(NAME, llm_files(2))
    monkeypatch.setattr(os, "access", lambda *_: False)  # no mode stops root
    assert fetched().revision == first


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("status", [429, 500, 503, 520])
def test_a_passing_fault_is_retried_with_backoff(hub, waits, step, status):
    hub.push(NAME, llm_files())
    hub.fail(step, status, times=3)
    assert fetched().path(WEIGHTS).read_bytes() == llm_files()[WEIGHTS]
    assert [int(wait / least) for wait, least in zip(waits, (1, 2, 4), strict=True)] == [1, 1, 1]


def test_a_hang_up_is_retried(hub, waits):
    commit = hub.push(NAME, llm_files())
    hub.fail("GET /api", None, times=1)
    assert Checkpoint.locate(NAME).revision == commit
    assert len(waits) == 1


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("form", ["seconds", "date", "ratelimit"])
def test_the_wait_that_the_hub_asks_for_is_kept(hub, waits, step, form):
    headers = {
        "seconds": {"Retry-After": "100"},
        "date": {"Retry-After": formatdate(time.time() + 101, usegmt=True)},
        "ratelimit": {"RateLimit": '"api";r=0;t=100'},
    }
    hub.push(NAME, llm_files())
    hub.fail(step, 429, times=1, headers=headers[form])
    fetched()
    (wait,) = waits
    assert 60 < wait < 130


@pytest.mark.parametrize("step", STEPS)
def test_a_lasting_fault_is_reported_as_itself_by_the_deadline(hub, waits, step, monkeypatch):
    monkeypatch.setenv("OMNI_RAY_HUB_RETRY_SECONDS", "20")
    hub.push(NAME, llm_files())
    hub.fail(step, 503)
    with pytest.raises(ConfigError, match="503 Service Unavailable, and still after 20 s"):
        fetched()
    assert sum(waits) == pytest.approx(20)


@pytest.mark.parametrize("step", STEPS)
def test_a_wait_beyond_the_deadline_is_not_begun(hub, waits, step):
    hub.push(NAME, llm_files())
    hub.fail(step, 429, headers={"Retry-After": "3600"})
    with pytest.raises(ConfigError, match="429 Too Many Requests, and asks for a wait of 3600 s"):
        fetched()
    assert waits == []


@pytest.mark.parametrize("cached", [["config.json"], ["config.json", "tokenizer_config.json"]])
def test_a_part_cached_by_another_program_is_not_taken_for_the_whole(hub, cached):
    hub.push(NAME, llm_files())
    for file in cached:
        huggingface_hub.hf_hub_download(NAME, file)
    hub.fail("", 429)
    with pytest.raises(ConfigError, match="429 Too Many Requests") as caught:
        fetched()
    assert f"has no {WEIGHTS}" not in caught.value.message
    hub.faults[0][3] = 2
    assert fetched().files == set(llm_files())


def test_offline_a_missing_file_names_the_command_that_fetches_it(hub, go_offline):
    hub.push(NAME, llm_files())
    opened()
    go_offline()
    for name in (NAME, "acme/other"):
        with pytest.raises(ConfigError, match="HF_HUB_OFFLINE is set; run `omni-ray download"):
            fetched(name)


@pytest.mark.parametrize("token", ["", "hf_stranger"])
@pytest.mark.parametrize("kind", ["gated", "private"])
def test_a_closed_model_asks_for_a_token(hub, waits, monkeypatch, kind, token):
    hub.push(NAME, llm_files())
    getattr(hub, kind).add(NAME)
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(ConfigError, match="HF_TOKEN"):
        fetched()
    assert waits == []
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert fetched().path(WEIGHTS).is_file()


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("status", [401, 403])
def test_any_other_refusal_asks_for_a_token_too(hub, step, status):
    hub.push(NAME, llm_files())
    hub.fail(step, status)
    with pytest.raises(ConfigError, match="HF_TOKEN"):
        fetched()


def test_a_wrong_revision_or_setting_is_named(hub, monkeypatch):
    hub.push(NAME, llm_files())
    with pytest.raises(ConfigError, match="no such `revision`"):
        opened(revision="v9")
    monkeypatch.setenv("OMNI_RAY_HUB_RETRY_SECONDS", "soon")
    with pytest.raises(ConfigError, match="OMNI_RAY_HUB_RETRY_SECONDS must be a number"):
        opened()
