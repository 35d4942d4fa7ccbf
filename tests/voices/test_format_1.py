"""`format_1/` was written by `VoiceStore.add` at commit 6400894. Never regenerate it."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from omni_ray.stages import Cloning
from omni_ray.voice_store import VoiceStore
from tests import scripted
from tests.support import serving

METADATA = {
    "name": "Tone",
    "consent": "form 17",
    "created_at": 1_790_000_000,
    "ref_text": "Grüß Gott.",
    "speaker_description": "a sine wave",
    "file_size": 2049,
}
CLIP_SHA256 = "9b12da0f2d54683ef39af14b61e6ad2c978f99b25cbfca0ba86989e79366c03a"


@pytest.fixture
def folder(tmp_path):
    return str(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "store"))


def test_it_opens_whole(folder):
    voice, clip = VoiceStore(folder).get("tone")
    assert voice.model_dump() == METADATA
    assert hashlib.sha256(clip).hexdigest() == CLIP_SHA256


def test_it_is_listed_and_its_clip_and_text_reach_the_talker(folder):
    digests = []

    async def encoder(call):
        async for voice in call.inputs:
            yield {"offset": 0, "to": "talker", "digest": hashlib.sha256(voice["clip"]).hexdigest()}

    async def talker(call):
        digests.append((await call.conditioning("digest"))["digest"])
        async for chunk in scripted.talker(call):
            yield chunk

    async def vocoder(call):
        await call.conditioning()
        async for chunk in scripted.vocoder(call):
            yield chunk

    routes = {"speak": ("encoder", "talker", "vocoder")}
    spec = replace(scripted.SPEC, routes=routes, voices=(), cloning=Cloning({}, reads_text=True))
    stages = scripted.Stages(spec=spec, encoder=encoder, talker=talker, vocoder=vocoder)
    with serving(stages.pipeline, voice_store=folder) as server:
        assert server.http.get("/v1/audio/voices").json() == {
            "voices": [{"id": "Tone", "name": "Tone", "model": "scripted"}],
            "uploaded_voices": [METADATA],
        }
        assert len(server.say("1", "pcm", voice="Tone")) == 4800
    assert digests == [CLIP_SHA256]
    assert stages["talker"].calls[0].request["ref_text"] == METADATA["ref_text"]
