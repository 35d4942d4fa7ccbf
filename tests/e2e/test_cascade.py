"""Tiny Qwen3-ASR and CosyVoice3, a chat LLM and a watermark, under one real `serve run`."""

import asyncio
import io
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from omni_ray.media.decode import decode
from omni_ray.media.recording import Recording
from omni_ray.media.windows import windows
from omni_ray.messages import TranscribeOptions, TranscriptChunk, WindowEvidence
from omni_ray.pipeline.review import reviewed
from omni_ray.runtime.streams import numbered, stream_of
from omni_ray.voices.store import StoredVoice, VoiceStore
from tests.api.routes.test_voices import VOICES, upload
from tests.e2e.servers import BIN, serve_run
from tests.scripted import collect
from tests.support import DEFAULT_MODELS, SENTENCES, THREADS, inline, samples, serving, until
from tests.tiny.audioseal import Reference
from tests.tiny.qwen3_asr import generated
from tests.tiny.speech import ANNA, BORIS, cloning

pytestmark = pytest.mark.slow
TEXT = "Good morning, and welcome to you all."


@pytest.fixture(scope="module")
def switches(tmp_path_factory):
    return tmp_path_factory.mktemp("switches")


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_asr, tiny_cosy, tiny_seal, switches):
    folder = tmp_path_factory.mktemp("e2e")
    earlier = StoredVoice(name="Earlier", consent="yes", created_at=1, ref_text="Hi.", file_size=1)
    VoiceStore(store := str(folder / "voices")).add(earlier, BORIS)
    float32 = {"precision": "float32", "engine": "torch"}
    args = {
        "asr": {"model": str(tiny_asr.folders["makers"]), "threads": THREADS, **float32},
        "llm": DEFAULT_MODELS["llm"],
        "tts": {"model": str(tiny_cosy), "threads": THREADS},
        "watermark": {"model": str(tiny_seal), "message": 77},
        "voice_store": store,
    }
    with serve_run(
        folder,
        {"PROBE_FOLDER": str(switches)},
        config="cosyvoice3",
        import_path="tests.e2e.probe:build",
        args=args,
        deployments=[{"name": "gateway", "num_replicas": 2}],
    ) as server:
        yield server


def reference(tiny, clip, **options):
    """transformers' transcript of each window that the gateway cuts.

    Random weights may loop, and the gateway then cuts that window again.
    """

    async def transcribe(source, _):
        async for number, window in numbered(source, 0):
            tokens, looped = generated(tiny, window["audio"], **options)
            yield TranscriptChunk(
                offset=number,
                consumed=number + 1,
                text=tiny.tokenizer.decode(tokens),
                tokens=tokens,
                evidence=WindowEvidence(looped=looped),
            )

    list(decode(io.BytesIO(clip), recording := Recording(16_000), 100))
    cut = stream_of(window for step in windows(recording, 30) for window in step)
    chunks = asyncio.run(collect(reviewed(transcribe, cut, TranscribeOptions())))
    return [chunk.text for chunk in chunks]


def test_qwen3_asr_equals_generate_alone_and_with_unlike_requests_at_once(server, api, tiny_asr):
    cases = [
        (api.say("Hello."), {}, {}),
        (api.say(SENTENCES[0]), {"language": "en-GB"}, {"language": "English"}),
        (api.say(" ".join(SENTENCES[:4])), {"prompt": "Names"}, {"context": "Names"}),
        (api.say(SENTENCES[5], "mp3"), {"language": "Thai"}, {"language": "Thai"}),
    ]
    expected = [" ".join(reference(tiny_asr, clip, **theirs)) for clip, _, theirs in cases]
    assert [server.hear(clip, **ours).text for clip, ours, _ in cases] == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda c: server.hear(c[0], **c[1]).text, cases)) == expected


def test_qwen3_asr_streams_long_audio(server, api, tiny_asr):
    *deltas, done = server.hear(clip := api.say(" ".join(SENTENCES * 2)), stream=True)
    expected = reference(tiny_asr, clip)
    assert [event.delta.strip() for event in deltas] == expected
    assert len(expected) > 1
    assert done.text == " ".join(expected)


def test_qwen3_asr_hears_for_a_chat_model(server, api):
    heard = server.hear(clip := api.say("Hello.")).text
    spoken, typed = (server.ask(content, max_tokens=5) for content in ([inline(clip)], heard))
    assert (spoken.usage, spoken.choices) == (typed.usage, typed.choices)


def test_cosyvoice3_keeps_two_voices_apart_when_they_come_together(server):
    def say(clip):
        return server.say(TEXT, "pcm", **cloning(clip))

    alone = [say(ANNA), say(BORIS)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(say, [ANNA, BORIS])) == alone
    assert alone[0][:9600] != alone[1][:9600]


def test_cosyvoice3_audio_has_audioseals_watermark(server, cosy, tiny_seal):
    with serving(cosy) as unmarked:
        plain = samples(unmarked.say("Hello.", **cloning(ANNA)))[0]
    marked = samples(server.say("Hello.", **cloning(ANNA)))[0]
    np.testing.assert_allclose(
        marked, Reference(tiny_seal).marked(plain, 77).clip(-1, 1), atol=1e-3
    )
    assert np.abs(marked - plain).max() > 0.01


def test_cosyvoice3_stored_voices_work_on_every_gateway_and_from_before_the_start(server, tmp_path):
    assert server.say("Hi.", voice="earlier") == server.say("Hi.", **cloning(BORIS, "Hi."))
    assert upload(server).is_success
    assert {server.say("Hi.", voice="Anna") for _ in range(8)} == {
        server.say("Hi.", **cloning(ANNA))
    }
    assert server.http.delete(f"{VOICES}/Anna").is_success
    assert {len(server.http.get(VOICES).json()["voices"]) for _ in range(8)} == {1}
    (clip := tmp_path / "anna.wav").write_bytes(ANNA)
    options = ["--url", server.url, "--ref-audio", clip, "-o", tmp_path / "out.wav"]
    subprocess.run([BIN / "omni-ray", "speak", "Hi.", *options], check=True)
    assert samples((tmp_path / "out.wav").read_bytes())[0].std() > 0.01


@pytest.mark.parametrize("stage", ["talker", "vocoder"])
def test_cosyvoice3_and_its_watermark_resume_after_a_kill(server, switches, stage):
    until(server.healthy)
    expected = server.say(TEXT * 2, "pcm", **cloning(ANNA))
    (switch := switches / f"kill-{stage}").touch()
    assert server.say(TEXT * 2, "pcm", **cloning(ANNA)) == expected
    assert not switch.exists() and f"stage={stage} stage_lost" in server.log
    until(lambda: server.calls() == 0)
