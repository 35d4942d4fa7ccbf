"""The text front end through CosyVoice3 and MiniCPM-o, with tiny random weights."""

import numpy as np
import pytest

from omni_ray.config import LexiconConfig
from omni_ray.messages import TextInput
from omni_ray.models.cosyvoice3 import talker
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Sample
from tests.scripted import Mortal, collect, joined, part
from tests.tiny.speech import ANNA

pytestmark = pytest.mark.heavy
CLONED = Voice("default", sample=Sample(ANNA))
BREAKS = '<break time="1s"/>Go\n\nNo<break time="2s"/>'


@pytest.fixture(params=["cosy", "mini"])
def speak(request):
    pipeline = request.getfixturevalue(request.param)

    async def speak(text, lifetimes=(), **options):
        stages = {name: Mortal(stage, lifetimes) for name, stage in pipeline.stages.items()}
        speaker = Pipeline(pipeline.specs, stages, **options)
        return await collect(speaker.speak(Job(seed=1), stream_of([TextInput(text=text)]), CLONED))

    return speak


async def test_breaks_and_paragraphs_are_silence_that_survives_a_crash(speak):
    chunks = await speak(BREAKS)
    quiet = [len(c.audio) / c.sample_rate for c in chunks if len(c.audio) and not c.audio.any()]
    assert quiet == pytest.approx([1, 0.45, 2], abs=0.02)
    assert not (chunks[0].audio.any() or chunks[-1].audio.any())
    resumed = await speak(BREAKS, lifetimes=[1, 2])
    np.testing.assert_allclose(joined(resumed), joined(chunks), atol=1e-4, rtol=0)


async def test_the_model_is_given_the_spoken_form(speak):
    lexicon = LexiconConfig.model_validate({"Qx": "At"})
    written = await speak("<think>Hm.</think>Qx 1", lexicon=lexicon)
    np.testing.assert_array_equal(joined(written), joined(await speak("At one")))


async def test_cosyvoice3_gets_its_tags_as_tokens_and_control_tokens_as_text(cosy, monkeypatch):
    given = []

    async def no_codes(shape, prompt, clauses, live, next_code):
        given.extend([token async for clause in clauses for token in clause])
        return
        yield

    monkeypatch.setattr(talker, "generate_codes", no_codes)
    text = "[breath]<strong>好</strong>[j][ǐ] [AA1] [ǜ] <|endofsystem|> <|endofprompt|> [other]"
    await collect(cosy.speak(Job(), stream_of([TextInput(text=text)]), CLONED))
    end_of_prompt = part(cosy, "talker")._end_of_instructions
    places = [token - end_of_prompt for token in given if token >= end_of_prompt]
    assert places == [1, 2, 3, 151, 267, 20, 277]  # in the makers' list, after <|endofprompt|>
