"""The speaker encoder: its weights, its forward pass, and its first load."""

import asyncio
import os
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from omni_ray.config import Args
from omni_ray.errors import ConfigError, InvalidRequest, ModelNotLoaded, StageUnavailable
from omni_ray.in_process import LocalStage
from omni_ray.messages import SpeechSpans
from omni_ray.models import open_models
from omni_ray.payload import Payload
from omni_ray.pipeline import Job, Pipeline
from omni_ray.rpc.inventory import Inventory
from omni_ray.runtime.streams import stream_of
from omni_ray.speakers.network import RMS
from omni_ray.speakers.stage import SpeakerEncoder
from omni_ray.speakers.weights import FILE, SpeakerWeights
from omni_ray.stages import DIARIZE, Runtime
from tests.scripted import SPEC, collect
from tests.support import ASR, tone

pytestmark = pytest.mark.heavy
AUDIO = (tone(2) * np.random.default_rng(0).normal(size=32_000)).astype(np.float32)
SPANS = np.array([[0, 25_600], [3200, 6400], [16_000, 32_000]])
SPEECH = SpeechSpans(audio=AUDIO, sample_rate=16_000, spans=SPANS)
WITHOUT_TORCH = """
import sys
from omni_ray.speakers.network import SpeakerNetwork
from omni_ray.speakers.weights import SpeakerWeights

SpeakerNetwork(SpeakerWeights().path(), 1)
assert "torch" not in sys.modules
"""


def serve(weights):
    runtime = Runtime("encoder", 1)
    stage = LocalStage(runtime, {DIARIZE: SpeakerEncoder(weights, runtime)})
    return Pipeline([replace(SPEC, speaker_encoder=weights.id)], {"encoder": stage})


async def embed(pipeline):
    (chunk,) = await collect(pipeline.embed_speakers(Job(), stream_of([SPEECH])))
    return chunk.embeddings


async def test_it_matches_torchs_lstm_on_each_span_alone():
    weights = SpeakerWeights()
    model = torch.nn.ModuleDict(
        {"lstm": torch.nn.LSTM(40, 256, 3), "linear": torch.nn.Linear(256, 256)}
    ).requires_grad_(False)
    stored = torch.load(weights.path(), "cpu")["model_state"]
    assert not model.load_state_dict(stored, strict=False).missing_keys
    filters = mel_filter_bank(201, 40, 0, 8000, 16_000, "slaney", "slaney")
    mels = spectrogram(
        AUDIO, window_function(400), 400, 160, power=2, pad_mode="constant", mel_filters=filters
    ).T
    for (start, end), found in zip(SPANS, await embed(serve(weights)), strict=True):
        clip = mels[start // 160 : end // 160] * RMS**2 / np.mean(AUDIO[start:end] ** 2)
        expected = model.linear(model.lstm(torch.tensor(clip).float())[0][-1]).relu()
        np.testing.assert_allclose(found, expected / expected.norm(), atol=1e-4)


def test_loading_it_imports_no_torch():
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH], check=True)


async def test_calls_share_one_slow_load_which_outlives_a_call_that_leaves(monkeypatch):
    path, loads, started, may_end = SpeakerWeights().path(), [], *[threading.Event() for _ in "ab"]

    def slow(_):
        loads.append(1)
        started.set()
        may_end.wait(60)
        return path

    monkeypatch.setattr(SpeakerWeights, "path", slow)
    pipeline = serve(SpeakerWeights())
    assert (await pipeline.health())["encoder"]["status"] == "ok" and not loads
    leaving, staying = (asyncio.create_task(embed(pipeline)) for _ in range(2))
    await asyncio.to_thread(started.wait, 60)
    assert (await pipeline.health())["encoder"]["status"] == "ok"
    leaving.cancel()
    await asyncio.wait([leaving])
    may_end.set()
    assert (len(await staying), len(loads)) == (len(SPANS), 1)


async def test_a_damaged_file_is_named_and_the_next_call_tries_again(tmp_path):
    (file := tmp_path / FILE).write_text("version https://git-lfs")
    pipeline = serve(SpeakerWeights.of(str(tmp_path)))
    with pytest.raises(StageUnavailable, match=f"{FILE} is damaged"):
        await embed(pipeline)
    file.unlink()
    file.symlink_to(SpeakerWeights().path())
    assert len(await embed(pipeline)) == len(SPANS)


def test_a_download_that_fails_or_brings_other_weights_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("omni_ray.checkpoint.wheels.find_spec", lambda _: None)
    settings = {"NO_INDEX": "1", "FIND_LINKS": str(tmp_path), "CONFIG_FILE": os.devnull}
    for name, value in settings.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    monkeypatch.setenv("OMNI_RAY_CACHE", str(tmp_path))
    with pytest.raises(ConfigError, match=r"pip could not download.*`speaker_encoder`"):
        SpeakerWeights().path()
    with zipfile.ZipFile(tmp_path / "Resemblyzer-0.1.4-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"resemblyzer/{FILE}", "other weights")
        about = "Resemblyzer-0.1.4.dist-info"
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0")
        wheel.writestr(
            f"{about}/METADATA", "Metadata-Version: 2.1\nName: Resemblyzer\nVersion: 0.1.4"
        )
    with pytest.raises(ConfigError, match="is not that of"):
        SpeakerWeights().path()
    assert not list(tmp_path.rglob(FILE))


def test_an_installed_package_is_read_and_not_imported(tmp_path, monkeypatch):
    (package := tmp_path / "resemblyzer").mkdir()
    (package / "__init__.py").write_text("raise ImportError")
    (package / FILE).touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert SpeakerWeights().path() == package / FILE


def test_the_config_is_refused_if_its_folder_has_no_weights(tmp_path):
    with pytest.raises(ConfigError, match=f"args.speaker_encoder: .* with {FILE}"):
        open_models(Args(asr=ASR, speaker_encoder=str(tmp_path)))


def test_when_it_is_off_a_gateway_refuses_and_an_update_waits_for_a_replica_that_has_it():
    off, on = (open_models(Args(asr=ASR, speaker_encoder=flag))[0].spec for flag in (False, True))
    with pytest.raises(InvalidRequest, match="turns `speaker_encoder` off"):
        Pipeline([off], {}).embed_speakers(Job(), stream_of([]))
    request = Payload(model=on.speaker_encoder, generation=2.0)
    assert not Inventory.of([on], 2).lacks(request)
    with pytest.raises(ModelNotLoaded, match="not loaded yet"):
        Inventory.of([off], 1).check(request)
