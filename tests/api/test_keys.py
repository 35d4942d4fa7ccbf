"""Named keys: their file, its changes, and the client secrets that they make."""

import json
import logging
import random

import pytest

from omni_ray.api import keys
from omni_ray.api.keys import KeyLimits, KeyRing, digest, parse_keys
from omni_ray.api.signing import Signer
from omni_ray.errors import ConfigError
from tests.api.realtime.test_socket import closing_error, opened, status
from tests.scripted import Stages
from tests.support import serving

FILE = """\
# A comment
alice: sk-Zebra1
support-bot:
  key: [sk-Zebra2, "sk-Zebra3"]
  requests: 8
  tokens_per_minute: 100_000
  priority: bulk
007: 0123
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "REREAD_SECONDS", 0)
    monkeypatch.setattr("omni_ray.api.sockets.REREAD_SECONDS", 0.01)
    (tmp_path / "keys.yaml").write_text(FILE)
    return tmp_path / "keys.yaml"


def name_of(server, key):
    response = server.http.get("/v1/models", headers={"authorization": f"Bearer {key}"})
    assert response.status_code == (200 if "x-key-name" in response.headers else 401)
    return response.headers.get("x-key-name")


@pytest.mark.parametrize(
    "content",
    [
        FILE.encode(),
        FILE.replace("\n", "  \r\n").encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace("sk-Zebra1", "|\n  sk-Zebra1").encode(),
    ],
)
def test_a_file_is_read_however_it_was_saved(content):
    parsed = parse_keys(content)
    values = ("sk-Zebra1", "sk-Zebra2", "sk-Zebra3", "0123")
    assert [parsed[digest(v)].name for v in values] == ["alice", *["support-bot"] * 2, "007"]
    limits = KeyLimits(requests=8, tokens_per_minute=100_000, priority="bulk")
    assert parsed[digest("sk-Zebra3")].limits == limits


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("# nothing", "is empty"),
        ("Zebra", "NAME: KEY"),
        ("- Zebra", "NAME: KEY"),
        ("a: b\nc: 'Zebra", "line 2 is not valid YAML"),
        ("a: *Zebra", "line 1 is not valid YAML"),
        ("a: Zebra\0", "not text"),
        ("a:", "line 1: it needs a `key`"),
        ("a: null", "needs a `key`"),
        ("a: {key: []}", "needs a `key`"),
        ("a: Zebra crossing", "needs a `key`"),
        ("a: {requests: 1}", "needs a `key`"),
        ("a: {key: b, Zebra: 1}", "unknown field"),
        ("a: {key: b, requests: Zebra}", "requests: "),
        ("a: {key: b, sessions: 0}", "sessions: "),
        ("a: {key: b, priority: Zebra}", "priority: "),
        ("a: b\nsk-Zebra: alice", "line 2: a name"),
        ("a: Zebra\nb: Zebra", "line 2: an earlier name has the same key"),
        ("Zebra: a\nZebra: b", "line 2 repeats"),
        ("a:\n  key: b\n  key: Zebra", "line 3 repeats"),
        # With its indentation lost, a limit would become a key whose value is "8".
        ("a:\n  key: Zebra\nrequests: 8", "line 3: `requests` belongs under a name"),
        ("keys:\n  a: Zebra", "line 1"),
    ],
)
def test_a_fault_is_named_without_the_text_of_the_file(text, reason):
    with pytest.raises(ConfigError) as caught:
        parse_keys(text.encode())
    assert reason in caught.value.message
    assert "Zebra" not in caught.value.message


def test_no_damage_to_a_file_crashes_shows_a_key_or_admits_an_empty_one():
    rng, refused = random.Random(0), 0
    for _ in range(400):
        text = list(FILE)
        for _ in range(rng.randint(1, 3)):
            text[rng.randrange(len(text))] = rng.choice([*":-[]{}&*!|>'\"%@`#,?\t\n é", "", ": "])
        try:
            assert digest("") not in parse_keys("".join(text).encode())
        except ConfigError as error:
            refused += 1
            assert "ebra" not in error.message
    assert refused > 100


def test_a_secret_is_reread_when_kubernetes_swaps_its_symlink(file):
    folder = file.parent
    for version, text in {"old": "alice: one", "new": "bob: two"}.items():
        (folder / version).mkdir()
        (folder / version / "keys.yaml").write_text(text)
        (folder / f"..{version}").symlink_to(version)
    file.unlink()
    file.symlink_to("..data/keys.yaml")
    (folder / "..old").replace(folder / "..data")
    with serving(Stages().pipeline, keys_file=file) as server:
        assert [name_of(server, key) for key in ("one", "two")] == ["alice", None]
        (folder / "..new").replace(folder / "..data")
        assert [name_of(server, key) for key in ("one", "two")] == [None, "bob"]


def test_a_broken_edit_keeps_the_last_good_keys_and_never_opens_the_server(file, caplog):
    caplog.set_level(logging.DEBUG, "omni_ray")
    edits = (lambda: file.write_text("a: 'sk-Zebra9"), lambda: file.write_text(""), file.unlink)
    with serving(Stages().pipeline, keys_file=file) as server:
        for edit in edits:
            edit()
            assert [name_of(server, key) for key in ("sk-Zebra1", "other")] == ["alice", None]
        file.write_text("{}")
        assert [name_of(server, key) for key in ("sk-Zebra1", "other")] == [None, None]
        assert status(server) == 401
    assert caplog.text.count("keeping the last good API keys") == len(edits)
    assert "Zebra" not in caplog.text


def test_a_start_needs_a_good_file_unless_it_is_missing_and_there_are_other_keys(file):
    file.write_text("")
    with pytest.raises(ConfigError, match="is empty"):
        KeyRing(["other"], file)
    file.unlink()
    with pytest.raises(ConfigError, match="OMNI_RAY_API_KEYS_FILE: No such file"):
        KeyRing([], file)
    ring = KeyRing(["other"], file)
    assert ring.find("other") and not ring.find("sk-Zebra1")
    file.write_text(FILE)
    assert ring.find("other") and ring.find("sk-Zebra1")


def test_a_key_from_the_environment_has_a_lasting_name_until_the_file_names_it(file):
    ring = KeyRing(["one", "sk-Zebra1"], file)
    # Private voices are stored under this name, so it must not change between releases.
    assert ring.find("one").name == "env-cc5e9d20ecf2"
    assert ring.find("sk-Zebra1").name == "alice"


def test_a_client_secret_counts_against_its_key_and_dies_with_it(file):
    file.write_text("alice: {key: [old, new], sessions: 1}")
    with serving(Stages().pipeline, keys_file=file) as server:
        old, new = (
            server.openai.with_options(api_key=key).realtime.client_secrets.create().value
            for key in ("old", "new")
        )
        content = Signer("test").open("ek", old, "key")
        assert "alice" not in content and digest("old").hex()[:8] not in content
        with opened(server, key=old) as socket:
            assert "made_by" not in json.loads(socket.recv())["session"]
            assert [status(server, key=key) for key in (new, "new")] == [429, 429]
            file.write_text("alice: new")
            assert closing_error(socket) == ("invalid_api_key", 1008)
        assert [status(server, key=key) for key in (old, new)] == [401, 101]


def test_a_secret_from_before_the_server_had_keys_opens_nothing():
    with serving(Stages().pipeline) as server:
        secret = server.openai.realtime.client_secrets.create().value
        assert status(server, key=secret) == 101
    with serving(Stages().pipeline, ["good"]) as server:
        assert status(server, key=secret) == 401
