"""A family, and a program, that were written against the released `Stage` contract still run."""

import json
import sys

import numpy as np
import pytest

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.models import FAMILIES
from omni_ray.pipeline import Job, Voice
from omni_ray.streams import stream_of
from tests.scripted import Mortal, collect
from tests.support import serving

pytestmark = pytest.mark.filterwarnings("ignore:omni_ray.*is deprecated")


@pytest.fixture
def echo(tmp_path, monkeypatch):
    from tests.compat import released_family

    monkeypatch.setitem(sys.modules, "omni_ray.models.echo", released_family)
    monkeypatch.setitem(FAMILIES, "echo:Echo", "omni")
    (tmp_path / "echo.json").touch()
    return load_pipeline(Args(omni=str(tmp_path)))


async def test_a_program_passes_and_reads_plain_keys_and_survives_deaths(echo):
    for stage in ("thinker", "talker", "vocoder"):
        echo.stages[stage] = Mortal(echo.stages[stage], [1])
    conversation = json.dumps({"messages": [{"role": "user", "content": "ab cd"}]})
    chunks = await collect(echo.chat(Job(), {"conversation": conversation}, Voice("plain")))
    assert "".join(chunk.get("text", "") for chunk in chunks) == "ab cd "
    audio = [chunk for chunk in chunks if "audio" in chunk]
    assert bytes(round(chunk["audio"][0] * 256) for chunk in audio) == b"abcd"
    assert {(chunk["sample_rate"], chunk["own"], chunk["turn"]) for chunk in audio} == {
        (24_000, False, 0)
    }
    window = {"audio": np.zeros(8000, "f4"), "sample_rate": 16_000, "start": 1.0}
    (heard,) = await collect(echo.transcribe(Job(), stream_of([window]), {"prompt": "hi"}))
    assert (heard["text"], heard["start"], heard["end"]) == (" hi", 1, 1.5)


def test_the_api_serves_it(echo, api):
    with serving(echo) as server:
        assert len(server.say("abc", "pcm")) == 3 * 240 * 2
        reply = server.ask("one two")
        assert (reply.choices[0].message.content, reply.usage.total_tokens) == ("one two ", 7)
        question = api.say("Please close the window.")
        assert server.hear(question, prompt="words").text == "words"
