"""configs/cosyvoice3.yaml under a real `serve run`, with a tiny checkpoint and a watermark."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from omni_ray.voices.store import StoredVoice, VoiceStore
from tests.api.routes.test_voices import VOICES, upload
from tests.e2e.servers import BIN, serve_run
from tests.support import THREADS, samples, serving, until
from tests.tiny.audioseal import Reference
from tests.tiny.speech import ANNA, BORIS, cloning

TEXT = "Good morning, and welcome to you all."


@pytest.fixture(scope="module")
def switches(tmp_path_factory):
    return tmp_path_factory.mktemp("switches")


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_cosy, tiny_seal, switches):
    folder = tmp_path_factory.mktemp("e2e")
    earlier = StoredVoice(name="Earlier", consent="yes", created_at=1, ref_text="Hi.", file_size=1)
    VoiceStore(store := str(folder / "voices")).add(earlier, BORIS)
    model = {"model": str(tiny_cosy), "threads": THREADS}
    watermark = {"model": str(tiny_seal), "message": 77}
    with serve_run(
        folder,
        {"PROBE_FOLDER": str(switches)},
        config="cosyvoice3",
        import_path="tests.e2e.probe:build",
        args={"tts": model, "watermark": watermark, "voice_store": store},
        deployments=[{"name": "gateway", "num_replicas": 2}],
    ) as server:
        yield server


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
