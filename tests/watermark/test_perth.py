"""Perth's watermark, with its makers' real weights."""

import asyncio
import io
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.watermark import CHANNELS, Sound
from deployments import app
from deployments.launch.download import main as download
from omni_ray.config import Args, WatermarkConfig, parse
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.media.resample import resampled
from omni_ray.models import open_models
from omni_ray.models.plan import needs_of
from omni_ray.payload import Payload
from omni_ray.pipeline import Pipeline, Voice
from omni_ray.runtime.device import Placement
from omni_ray.runtime.memory import MIB
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Call, Runtime
from omni_ray.watermark import Watermark
from omni_ray.watermark.detection import WatermarkVerdict, detect_in
from omni_ray.watermark.perth import FILE, MAKERS_WEIGHTS
from omni_ray.watermark.perth.network import load_networks
from omni_ray.watermark.perth.spectrogram import BINS, Spectrogram, gains
from tests.scripted import Mortal, Script, collect, joined
from tests.support import TTS, VOICES, Bomb
from tests.watermark.support import RUNTIME, perth_marked, score
from tests.watermark.test_watermark import echo, marked, speak

RATES = [8000, 11_025, 16_000, 22_050, 24_000, 44_100, 48_000]
CPU = Placement(torch.device("cpu"), torch.float32)


@pytest.fixture(scope="module")
def stage(perth):
    return perth.around(Script(echo), RUNTIME)


def decibels(signal, noise):
    return 10 * np.log10(np.sum(signal**2) / np.sum(noise**2))


@settings(max_examples=30)
@given(st.lists(st.integers(0, 40) | st.integers(0, 5000), max_size=8), st.sampled_from(RATES))
async def test_a_stream_equals_the_whole_clip_however_it_is_cut(stage, speech, sizes, rate):
    audio = speech[5000 : 5001 + sum(sizes)]
    chunks = await marked(stage, np.split(audio, np.cumsum(sizes, dtype=int)), rate)
    whole = Payload(audio=audio, sample_rate=rate, ends=True)
    (expected,) = await collect(stage.run(Call(Payload(), stream_of([whole]))))
    assert {chunk.sample_rate for chunk in chunks} == {rate} and len(expected.audio) == len(audio)
    np.testing.assert_allclose(joined(chunks), expected.audio, atol=1e-5, rtol=0)
    given_so_far = np.cumsum([*sizes, 1])
    sent_so_far = np.cumsum([len(chunk.audio) for chunk in chunks[:-1]])
    assert (given_so_far - sent_so_far).max() < 0.075 * rate


@pytest.mark.parametrize("rate", RATES)
async def test_it_is_detected_at_any_rate(stage, detector, speech, rate):
    audio = resampled(speech, 24_000, rate)
    result = joined(await marked(stage, np.array_split(audio, 5), rate))
    assert score(detector, result, rate) > 0.95 and score(detector, audio, rate) < 0.2
    assert decibels(audio, result - audio) > 13


@pytest.mark.parametrize("name", [name for name in CHANNELS if name.startswith(("`", "8 kHz"))])
def test_it_is_detected_through_each_format(detector, speech, name):
    files = [CHANNELS[name](Sound(audio, 24_000)) for audio in (perth_marked(speech), speech)]
    verdicts = [detect_in(io.BytesIO(file), detector).verdict for file in files]
    assert verdicts == [WatermarkVerdict.WATERMARKED, WatermarkVerdict.NOT_WATERMARKED]


def test_it_is_nearly_the_mark_of_the_network_as_trained(speech):
    audio, stft = resampled(speech, 24_000, 32_000), Spectrogram(32_000)
    spectrum = stft.transform(torch.tensor(audio))
    encoder = load_networks(MAKERS_WEIGHTS.path(), CPU).encoder
    spectrum[:BINS] *= gains(encoder(stft.levels(spectrum[:BINS])[None])[0])
    expected = stft.inverse(spectrum, len(audio)).numpy()
    assert decibels(expected - audio, perth_marked(audio, 32_000) - expected) > 25


async def test_it_resumes_from_any_chunk_to_the_sample(stage, speech):
    pieces = np.split(speech[:20_000], [100, 5000, 5000, 5100, 14_000])
    expected = await marked(stage, pieces, 22_050)
    for done in range(1, len(expected) + 1):
        rest = await marked(stage, pieces, 22_050, expected[:done])
        np.testing.assert_array_equal(joined(expected[:done] + rest), joined(expected))


async def test_streams_at_once_keep_their_own_state(stage, speech):
    clips = [(speech[:20_000], 16_000), (speech[20_000:], 24_000)]
    streams = (marked(stage, np.array_split(audio, 6), rate) for audio, rate in clips)
    for clip, chunks in zip(clips, await asyncio.gather(*streams), strict=True):
        np.testing.assert_allclose(joined(chunks), perth_marked(*clip), atol=1e-5, rtol=0)


async def test_pipers_words_and_pauses_stay_in_place_and_it_survives_restarts(piper, detector):
    voice, text = Voice(VOICES[0], words=True), 'Good morning. <break time="1s"/> Come in, please.'
    marking = load_pipeline(Args(tts=TTS, watermark="perth"))
    plain, chunks = await speak(piper, voice, text), await speak(marking, voice, text)
    audio = joined(chunks)
    np.testing.assert_allclose(audio, perth_marked(joined(plain), 22_050), atol=1e-5, rtol=0)
    assert len(chunks[0].audio) > 0 and score(detector, audio, 22_050) > 0.95
    assert plain[0].words and [it.words for it in chunks[:-1]] == [it.words for it in plain]
    assert np.sum(audio == 0) > 0.7 * 22_050
    stages = {**marking.stages, "vocoder": Mortal(marking.stages["vocoder"], [1, 2])}
    resumed = await speak(Pipeline(marking.specs, stages), voice, text)
    np.testing.assert_array_equal(joined(resumed), audio)


def test_it_leaves_the_vocoders_threads_as_they_are(perth):
    perth.around(Script(echo), Runtime("vocoder", 2))
    with ThreadPoolExecutor(1) as pool:
        counts = torch.get_num_threads(), pool.submit(torch.get_num_threads).result()
    torch.set_num_threads(RUNTIME.threads)
    assert counts == (2, 2)


def test_a_folder_is_loaded_strictly_and_none_of_its_code_runs(tmp_path):
    def load():
        Watermark(WatermarkConfig(method="perth", model=str(tmp_path))).around(None, RUNTIME)

    with pytest.raises(ConfigError, match=rf"args\.watermark: .* has no {FILE}"):
        load()
    tensors = torch.load(MAKERS_WEIGHTS.path(), "cpu")["model"]
    for content, problem in [
        ({"model": dict(list(tensors.items())[1:])}, "lacks the tensor"),
        ({"model": tensors | {"encoder.extra": torch.ones(1)}}, r"encoder\.extra"),
        ({"step": 1}, "no named weights"),
        ({"model": tensors, "step": Bomb(tmp_path / "ran")}, "holds more than weights"),
    ]:
        torch.save(content, tmp_path / FILE)
        with pytest.raises(ConfigError, match=rf"args\.watermark: .*{problem}"):
            load()
    assert not (tmp_path / "ran").exists()
    torch.save({"model": tensors}, tmp_path / FILE)
    load()


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ({"method": "perth", "message": 1}, "carries no `message`"),
        ({"method": "perth", "revision": "main"}, "needs a `model`"),
        ({"model": None}, "audioseal needs a `model`"),
    ],
)
def test_its_settings_are_checked(bad, problem):
    with pytest.raises(ConfigError, match=rf"args\.watermark: .*{problem}"):
        parse(Args, {"tts": TTS, "watermark": bad}, "args")


def test_the_plan_counts_it():
    (model,) = open_models(Args(tts=TTS, watermark="perth"))
    encoder = load_networks(MAKERS_WEIGHTS.path(), CPU).encoder
    encoder.make_causal()
    added = needs_of(model, RUNTIME).weights - model.memory(RUNTIME).weights
    assert added == pytest.approx(sum(it.nbytes for it in encoder.parameters()), abs=MIB)


def test_download_fetches_it_and_names_a_damaged_folder(tmp_path, capsys, monkeypatch):
    def fetch(watermark):
        args = {"tts": TTS, "watermark": watermark}
        config = {"applications": [{"import_path": "deployments.app:build", "args": args}]}
        (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        download(str(path), None, None)

    fetch("perth")
    assert f"The watermark: {MAKERS_WEIGHTS.path()}" in capsys.readouterr().out
    (tmp_path / FILE).write_bytes(MAKERS_WEIGHTS.path().read_bytes()[:1000])
    with pytest.raises(ConfigError, match=f"{FILE}.* is damaged"):
        fetch({"method": "perth", "model": str(tmp_path)})
    for name, value in {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("OMNI_RAY_CACHE", str(tmp_path))
    monkeypatch.setattr("omni_ray.checkpoint.wheels.find_spec", lambda _: None)
    with pytest.raises(ConfigError, match=r"args\.watermark: pip could not .*docs/watermark\.md"):
        fetch("perth")


def test_the_application_builds_with_it(monkeypatch):
    monkeypatch.setattr(app, "forward_logs", lambda: None)
    _, (spec,), *_ = app.build({"tts": TTS, "watermark": "perth"})._bound_deployment.init_args
    assert spec.watermarked
