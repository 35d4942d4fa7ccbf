import asyncio
import sys

import numpy as np
import pytest
import soxr
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from omni_ray.cli import main
from omni_ray.config import Args, WatermarkConfig, parse
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.messages import DuplexAudio
from omni_ray.payload import Payload
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.streams import numbered, stream_of
from omni_ray.stages import Call, Runtime
from omni_ray.watermark import Watermark
from tests.scripted import Mortal, Script, collect, joined
from tests.support import ASR, TTS, Bomb, samples, serving, sound_file
from tests.tiny.audioseal import Reference
from tests.tiny.requests import OPTIONS, sound

MESSAGE = 0b1011_0000_1111_0010


async def echo(call):
    async for number, chunk in numbered(call.inputs, call.consumed):
        yield {**chunk, "offset": number, "consumed": number + 1}


@pytest.fixture(scope="module")
def setting(tiny_seal):
    return {"model": str(tiny_seal), "message": MESSAGE}


@pytest.fixture(scope="module")
def stage(setting):
    return Watermark(WatermarkConfig(**setting)).around(Script(echo), Runtime("vocoder", 2))


@pytest.fixture(scope="module")
def reference(tiny_seal):
    return Reference(tiny_seal)


async def marked(stage, pieces, rate=24_000, emitted=()):
    inputs = [Payload(audio=piece, sample_rate=rate) for piece in pieces]
    call = Call(Payload(), stream_of(inputs[len(emitted) :]), emitted[-1:])
    return await collect(stage.run(call))


def at_24k(audio, rate):
    """After silence: soxr's first samples are not quite those of a signal that began with it."""
    return soxr.resample(np.pad(audio, (rate, 0)), rate, 24_000)[24_000:]


def assert_close(ours, expected):
    np.testing.assert_allclose(ours, expected, atol=2e-5, rtol=0)


@settings(max_examples=12)
@given(st.lists(st.integers(0, 1500), min_size=1, max_size=7))
async def test_streamed_watermark_equals_the_whole_clip_for_any_chunk_sizes(
    stage, reference, sizes
):
    audio = sound(sum(sizes) + 1)
    chunks = await marked(stage, np.split(audio, np.cumsum(sizes)))
    padded = np.pad(audio, (0, -len(audio) % 320))
    assert_close(joined(chunks), reference.marked(padded, MESSAGE)[: len(audio)])
    whole = len(audio) // 320 * 320  # AudioSeal pads a last, part frame inside each layer
    assert_close(joined(chunks)[:whole], reference.marked(audio, MESSAGE)[:whole])


async def test_interleaved_watermark_streams_keep_their_own_state(stage, reference):
    clips = [sound(6400), sound(4800), sound(100_160)]
    cut = [np.array_split(clips[0], 7), np.array_split(clips[1], 9), clips[2:]]
    results = await asyncio.gather(*(marked(stage, pieces) for pieces in cut))
    for clip, chunks in zip(clips, results, strict=True):
        assert_close(joined(chunks), reference.marked(clip, MESSAGE))
    assert np.abs(joined(results[0]) - clips[0]).max() > 0.01
    assert np.abs(joined(results[0]) - reference.marked(clips[0], MESSAGE ^ 1)).max() > 1e-4


@pytest.mark.parametrize("rate", [8000, 16_000, 22_050, 44_100])
async def test_watermark_brings_any_rate_to_one_that_audioseal_takes(stage, reference, rate):
    audio = sound(rate * 2 // 5)
    chunks = await marked(stage, np.split(audio, [1, 700, 701, 2900]), rate)
    assert {chunk["sample_rate"] for chunk in chunks} == {24_000}
    assert_close(joined(chunks), reference.marked(at_24k(audio, rate), MESSAGE))


async def test_watermark_resumes_from_any_chunk(stage):
    pieces = np.array_split(sound(5000), 4)
    expected = await marked(stage, pieces, 22_050)
    for done in range(1, len(expected) + 1):
        rest = await marked(stage, pieces, 22_050, expected[:done])
        np.testing.assert_array_equal(joined(expected[:done] + rest), joined(expected))


async def test_watermark_holds_nothing_back_where_an_utterance_ends(stage):
    inputs = [Payload(audio=sound(1000), sample_rate=24_000, ends=True)] * 2
    first, second = await collect(stage.run(Call(Payload(), stream_of(inputs))))
    assert len(first["audio"]) == 1000
    np.testing.assert_array_equal(first["audio"], second["audio"])


@pytest.mark.parametrize("own_state", [Payload(step=3), "any value", None])
async def test_a_plain_vocoder_gets_its_own_keys_and_resume_state_back(setting, own_state):
    script = Script(echo)
    stage = Watermark(WatermarkConfig(**setting)).around(script, Runtime("vocoder", 2))
    inputs = [Payload(audio=sound(1000), sample_rate=24_000, phase=7, resume=own_state)] * 2
    whole = await collect(stage.run(Call(Payload(), stream_of(inputs))))
    rest = await collect(stage.run(Call(Payload(), stream_of(inputs[1:]), [Payload(whole[0])])))
    (emitted,) = script.calls[1].emitted
    assert (emitted["phase"], emitted["consumed"], emitted.get("resume")) == (7, 1, own_state)
    np.testing.assert_array_equal(joined(rest), joined(whole[1:]))


async def test_the_watermarks_last_chunk_in_duplex_belongs_to_the_last_unit(stage):
    unit = DuplexAudio(audio=sound(1000), sample_rate=24_000, unit=4, reply=1, segment=3)
    _, last = await collect(stage.run(Call(Payload(task="duplex"), stream_of([unit]))))
    last = DuplexAudio.of(Payload(last))
    assert (last.unit, last.reply, last.segment, last.ends, len(last.audio)) == (4, 1, 3, True, 40)


async def speak(pipeline, voice, text="Hello, and good morning."):
    return await collect(pipeline.speak(Job(seed=1), stream_of([{"text": text}]), voice))


async def test_watermark_is_on_pipers_audio_and_survives_a_restart(pipeline, setting, reference):
    voice, sealed = Voice("en_US-ljspeech-medium", words=True), Args(tts=TTS, watermark=setting)
    plain, marking = await speak(pipeline, voice), load_pipeline(sealed)
    chunks = await speak(marking, voice)
    expected = at_24k(joined(plain), 22_050)
    assert len(joined(chunks)) == len(expected)
    assert_close(joined(chunks)[:-320], reference.marked(expected, MESSAGE)[:-320])
    assert [c.get("words") for c in chunks[:-1]] == [c.get("words") for c in plain]
    stages = {**marking.stages, "vocoder": Mortal(marking.stages["vocoder"], [1, 1])}
    resumed = await speak(Pipeline(marking.specs, stages), voice)
    np.testing.assert_array_equal(joined(resumed), joined(chunks))
    with serving(marking) as server:
        for format in ("mp3", "flac", "opus"):
            assert len(samples(server.say("Hi.", format))[0]) > 2400


@pytest.mark.extended
async def test_watermark_is_on_an_omni_models_audio(tiny_omni, setting, reference):
    model = {"model": str(tiny_omni.folder), **OPTIONS}
    plain, sealed = [
        joined(await speak(load_pipeline(Args(omni=model, watermark=mark)), Voice("ethan"), "Hi"))
        for mark in (None, setting)
    ]
    assert len(sealed) == len(plain)
    assert_close(sealed[:-320], reference.marked(plain, MESSAGE)[:-320])


@pytest.mark.extended
def test_a_watermark_that_cannot_load_stops_the_start(tmp_path, setting, monkeypatch):
    def start(**watermark):
        load_pipeline(Args(tts=TTS, watermark=watermark))

    with pytest.raises(ConfigError, match=r"args\.watermark: .* has no generator_streaming\.pth"):
        start(model=str(tmp_path))
    torch.save(
        {"model": {"a": torch.ones(1)}, "xp.cfg": Bomb(tmp_path / "ran")},
        tmp_path / "generator_streaming.pth",
    )
    with pytest.raises(ConfigError, match=r"args\.watermark: .* lacks the tensor"):
        start(model=str(tmp_path))
    assert not (tmp_path / "ran").exists()
    torch.save(
        {"xp.cfg": OmegaConf.create({"normalizer": True})}, tmp_path / "generator_streaming.pth"
    )
    with pytest.raises(ConfigError, match="normalizer"):
        start(model=str(tmp_path))
    (tmp_path / "generator_streaming.pth").write_bytes(b"junk")
    with pytest.raises(ConfigError, match=r"args\.watermark: .* is damaged"):
        start(model=str(tmp_path))
    with pytest.raises(ConfigError, match="none of the models speaks"):
        load_pipeline(Args(asr=ASR, watermark=setting))
    monkeypatch.setitem(sys.modules, "audioseal", None)
    with pytest.raises(ConfigError, match=r"install omni-ray\[watermark\]"):
        start(**setting)


@pytest.mark.parametrize("bad", ["other", True, {"message": 2**16}, {"message": "01"}, {"bits": 1}])
def test_watermark_settings_are_checked(bad):
    assert Args(tts=TTS, watermark="audioseal").watermark.model == "facebook/audioseal"
    with pytest.raises(ConfigError, match=r"args\.watermark"):
        parse(Args, {"tts": TTS, "watermark": bad}, "args")


def test_detect_reports_audioseals_watermark_score_and_message(tiny_seal, tmp_path, capsys):
    audio = sound(12_000)
    (path := tmp_path / "clip.wav").write_bytes(sound_file(audio, 24_000, subtype="FLOAT"))
    main(["detect", str(path), "--model", str(tiny_seal)])
    with torch.no_grad():
        score, bits = Reference(tiny_seal, "detector").model.detect_watermark(
            torch.tensor(audio)[None, None]
        )
    digits = "".join(map(str, bits[0].tolist()))
    shown = capsys.readouterr().out
    assert (
        f"score: {score.item():.3f}" in shown and f"message: {int(digits, 2)} ({digits})" in shown
    )
    path.write_bytes(b"junk")
    with pytest.raises(SystemExit, match="no known format"):
        main(["detect", str(path), "--model", str(tiny_seal)])
