"""Whisper's torch engine, against its ONNX one, with real weights."""

import asyncio
import json
from dataclasses import replace

import numpy as np
import pytest
import soxr

from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.messages import TranscribeOptions
from omni_ray.models import open_models
from omni_ray.models.whisper import WhisperOptions, torch_runner
from omni_ray.models.whisper.decode_pass import WindowRequest
from omni_ray.models.whisper.sizes import WhisperDecoderSizes
from omni_ray.models.whisper.words import timed_words
from omni_ray.runtime.metrics import BATCH_SIZE
from omni_ray.stages import STAGES, Runtime
from tests.models.whisper_steps import encode
from tests.support import ASR, SENTENCES, Recorder, samples, wer

TINY = "openai/whisper-tiny"
TIMED = TranscribeOptions(words=True, temperature=0)


def whisper(model=TINY, **options):
    return open_models(Args(asr={"model": model, **options}))[0]


def encoder(**options):
    return whisper(**options).load(Runtime("encoder", 1))._model


def thinker(cache_bytes=None, metrics=None, **options):
    runtime = Runtime("thinker", 1, metrics or Recorder(), cache_bytes=cache_bytes)
    return whisper(**options).load(runtime)


async def decode_all(stage, requests):
    return await asyncio.gather(*map(stage._decoder._run_pass, requests))


@pytest.fixture(scope="module")
def clips(api):
    return [soxr.resample(*samples(api.say(text)), 16_000) for text in SENTENCES[:3]]


@pytest.fixture(scope="module")
def encoded(clips):
    return encode(encoder(precision="float32"), clips)


@pytest.fixture(scope="module")
def onnx_thinker():
    return thinker(precision="float32")


@pytest.fixture(scope="module")
def requests(clips, encoded, onnx_thinker):
    """One of each kind of pass."""
    first, second, third = (
        WindowRequest(states, len(clip) / 16_000, TIMED)
        for clip, states in zip(clips, encoded, strict=True)
    )
    return [
        replace(first, locates=True),
        replace(second, prompt=onnx_thinker._vocabulary.prompt(" ".join(SENTENCES[3:]))),
        replace(third, timestamps=True),
        replace(first, language="de", options=TranscribeOptions(translate=True, temperature=0)),
        replace(second, language="en", no_repeats=True),
        replace(third, seconds=0),  # it runs out of tokens
        replace(third, seconds=0, timestamps=True, language="ja"),
        replace(second, options=TranscribeOptions(), locates=True),
        replace(second, options=TranscribeOptions(languages=["de", "fr"]), language_only=True),
    ]


@pytest.fixture(scope="module")
def expected(onnx_thinker, requests):
    return asyncio.run(decode_all(onnx_thinker, requests))


def test_a_batch_of_unlike_windows_is_encoded_as_onnx_encodes_each(clips, encoded):
    longer = np.concatenate(clips[:2])
    wanted = [*encoded, *encode(encoder(precision="float32"), [longer])]
    for ours, theirs in zip(encode(encoder(engine="torch"), [*clips, longer]), wanted, strict=True):
        np.testing.assert_allclose(ours.states, theirs.states, atol=2e-3)
        np.testing.assert_array_equal(ours.bias, theirs.bias)


@pytest.mark.parametrize("compiled", [False, True])
async def test_passes_that_share_a_small_pool_equal_onnx(requests, expected, compiled, monkeypatch):
    # On a CPU, capturing only runs each shape. The shapes that are then used are what matters.
    monkeypatch.setattr("omni_ray.runtime.graphs.GraphedStep.capture", lambda *_: None)
    row = WhisperDecoderSizes.of(whisper().checkpoint).row_values * 4
    stage = thinker(4 * row, metrics := Recorder(), engine="torch", compile=compiled)
    tokenizer = stage._vocabulary.tokenizer
    results = await decode_all(stage, requests)
    assert max(metrics.values(BATCH_SIZE)) == 3
    assert wer(SENTENCES[0], tokenizer.decode(results[0].tokens)) < 0.3
    for ours, theirs, request in zip(results, expected, requests, strict=True):
        assert (ours.tokens, ours.language) == (theirs.tokens, theirs.language)
        assert ours.overruns == theirs.overruns
        assert ours.logprob == pytest.approx(theirs.logprob, abs=1e-4)
        assert ours.no_speech == pytest.approx(theirs.no_speech, abs=1e-4)
        detected = pytest.approx(theirs.language_probability, abs=1e-3)
        assert ours.language_probability == detected
        assert dict(ours.ending or {}) == pytest.approx(dict(theirs.ending or {}), abs=1e-3)
        np.testing.assert_allclose(ours.attention, theirs.attention, atol=1e-3)
        np.testing.assert_allclose(ours.logprobs, theirs.logprobs, atol=1e-3)
        np.testing.assert_array_equal(ours.peaks, theirs.peaks)
        if request.options.words:
            times = [timed_words(tokenizer, h.tokens, h.attention, 30) for h in (ours, theirs)]
            assert times[0] == times[1]


async def test_a_step_that_fails_is_run_again_unchanged(requests, expected, monkeypatch):
    stage, real, failed = thinker(engine="torch"), torch_runner.sample_batch, []

    def sample_batch(logits, *rest):
        if len(logits) > 1 and not failed:
            failed.append(True)
            raise MemoryError
        return real(logits, *rest)

    monkeypatch.setattr(torch_runner, "sample_batch", sample_batch)
    results = await decode_all(stage, requests[:2])
    assert failed
    for ours, theirs in zip(results, expected, strict=False):
        assert ours.tokens == theirs.tokens
        assert ours.logprob == pytest.approx(theirs.logprob, abs=1e-4)


async def test_either_engine_reads_states_in_half_precision(
    clips, onnx_thinker, requests, expected
):
    (states,) = encode(encoder(precision="bfloat16"), clips[:1])
    assert states.states.dtype == np.float16
    for stage in (onnx_thinker, thinker(precision="bfloat16")):
        (result,) = await decode_all(stage, [replace(requests[0], encoded=states)])
        assert result.tokens == expected[0].tokens


def test_a_pool_too_small_for_one_window_is_refused():
    with pytest.raises(ConfigError, match="KV cache needs 49 MB, and has 30 MB"):
        thinker(30_000_000, engine="torch")


@pytest.mark.parametrize(
    ("options", "gpus", "chosen"),
    [
        ({}, 0, ("onnx", "int8", 8, False)),
        ({}, 0.5, ("torch", "float16", 32, True)),
        ({"precision": "float32"}, 0, ("onnx", "float32", 8, False)),
        ({"precision": "float32"}, 1, ("torch", "float32", 32, True)),
        ({"precision": "bfloat16"}, 0, ("torch", "bfloat16", 8, False)),
        ({"engine": "torch"}, 0, ("torch", "float32", 8, False)),
        ({"precision": "int8"}, 1, ("onnx", "int8", 8, False)),
        ({"engine": "onnx"}, 1, ("onnx", "int8", 8, False)),
    ],
)
def test_defaults_follow_the_device(options, gpus, chosen):
    own, runtime = WhisperOptions(**options), Runtime("thinker", 1, gpus=gpus)
    choices = own.engine_on, own.precision_on, own.max_batch_on, own.compiles_on
    assert tuple(choose(runtime) for choose in choices) == chosen


def test_only_the_onnx_engine_keeps_it_off_a_gpu():
    assert whisper(ASR).cpu_stages == ()
    assert whisper(ASR, precision="int8").cpu_stages == STAGES
    assert whisper(ASR, engine="onnx").cpu_stages == STAGES


@pytest.mark.parametrize(("engine", "precision"), [("torch", "int8"), ("onnx", "float16")])
def test_a_precision_that_the_engine_lacks_is_refused(engine, precision):
    with pytest.raises(ConfigError, match=f"args.asr: precision {precision} is for the"):
        whisper(engine=engine, precision=precision)


@pytest.mark.parametrize(("layers", "translates"), [(4, False), (32, True)])
def test_turbo_is_known_by_its_layers_and_does_not_translate(tmp_path, layers, translates):
    config = {"model_type": "whisper", "vocab_size": 51_866, "encoder_layers": 32}
    (tmp_path / "config.json").write_text(json.dumps(config | {"decoder_layers": layers}))
    assert whisper(str(tmp_path)).spec.audio_input.translates == translates
