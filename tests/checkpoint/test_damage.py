"""A damaged file in a user's folder, which has no hashes, is named along with its remedy."""

import io
import json
import random
import re
import zipfile
from itertools import product

import pytest

from omni_ray.checkpoint import SHARD_INDEX, Checkpoint
from omni_ray.checkpoint.damage import damage_in
from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.models import load_stage, open_models
from omni_ray.runtime import Runtime
from omni_ray.speakers.weights import FILE, VERSION, SpeakerWeights
from tests.checkpoint.toy import WEIGHTS, llm_files, opened
from tests.support import ASR, LLM, TTS, linked_copy

pytestmark = pytest.mark.heavy
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
DAMAGE = {
    "truncated": lambda data: data[: min(len(data) // 2, 100_000)],
    "garbage": lambda _: random.Random(0).randbytes(3000),
    "zeroed": lambda _: bytes(3000),
    "empty": lambda _: b"",
    "pointer": lambda _: b"version https://git-lfs.github.com/spec/v1\n",
}
any_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


def spoil(path, damage):
    with path.open("rb") as file:
        data = file.read(200_000)
    path.unlink()  # it may be a link into the hub's cache
    path.write_bytes(damage(data))


def is_named(path):
    pattern = f"{re.escape(path.name)} of .* is damaged: .*replace {re.escape(str(path))} with"
    return pytest.raises(ConfigError, match=pattern)


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        *product(["config.json", WEIGHTS], DAMAGE.values()),
        ("tokenizer.json", DAMAGE["truncated"]),
        ("tokenizer_config.json", DAMAGE["garbage"]),
    ],
)
def test_whisper(tmp_path, file, damage):
    linked_copy(ASR, tmp_path)
    spoil(tmp_path / file, damage)
    stage = "encoder" if file == WEIGHTS else "thinker"
    with is_named(tmp_path / file):
        load_stage(open_models(Args(asr=str(tmp_path))), Runtime(stage, 1))


@any_damage
@pytest.mark.parametrize("file", ["v.onnx", "v.onnx.json"])
def test_piper(tmp_path, file, damage):
    voices = Checkpoint.locate(TTS)
    for suffix in ("", ".json"):
        (tmp_path / f"v.onnx{suffix}").symlink_to(voices.path(VOICE + suffix))
    spoil(tmp_path / file, damage)
    with is_named(tmp_path / file):
        load_stage(open_models(Args(tts=str(tmp_path))), Runtime("talker", 1))


@pytest.mark.parametrize("content", [b"\xff\xfe\0", b"{% for it in messages %}{{ it"])
def test_a_chat_template(tmp_path, content):
    linked_copy(LLM, tmp_path)
    (path := tmp_path / "chat_template.jinja").write_bytes(content)
    with is_named(path):
        load_stage([opened(str(tmp_path))], Runtime("thinker", 1))


def test_an_index_of_shards(tmp_path):
    for file in ("config.json", "tokenizer_config.json"):
        (tmp_path / file).write_text(json.dumps(llm_files()[file]))
    (tmp_path / SHARD_INDEX).write_text("{}")
    with is_named(tmp_path / SHARD_INDEX):
        opened(str(tmp_path)).weight_files()


@any_damage
def test_a_pickle(tmp_path, damage):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:  # as torch saves one
        archive.writestr("data/0", bytes(range(256)))
    (path := tmp_path / FILE).write_bytes(data := buffer.getvalue())
    assert damage_in(path) is None
    path.write_bytes(data.replace(bytes(range(9)), bytes(9)))
    assert "checksum" in damage_in(path)
    path.write_bytes(damage(data))
    with pytest.raises(ConfigError, match=f"{path} is damaged: .*replace it"):
        SpeakerWeights.of(str(tmp_path)).path()


def test_the_installed_speaker_encoder(tmp_path, monkeypatch):
    for file, text in {
        "resemblyzer/__init__.py": "",
        f"resemblyzer/{FILE}": "other weights",
        f"Resemblyzer-{VERSION}.dist-info/METADATA": f"Name: Resemblyzer\nVersion: {VERSION}",
    }.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigError, match=f"{FILE} is damaged: .*--force-reinstall"):
        SpeakerWeights().path()


@pytest.mark.parametrize("name", [ASR, LLM, TTS])
def test_sound_files_are_not_accused(name):
    checkpoint = Checkpoint.locate(name)
    files = [
        file for file in (WEIGHTS, VOICE, "merges.txt", "config.json") if file in checkpoint.files
    ]
    assert [damage_in(checkpoint.path(file)) for file in files] == [None] * len(files) != []
