import hypothesis
import pytest

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from tests.support import ASR, LLM, TTS, VOICES, serving

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def pipeline():
    """The default models and a second voice, in this process."""
    return load_pipeline(Args(asr=ASR, llm=LLM, tts={"model": TTS, "voices": VOICES}))


@pytest.fixture(scope="session")
def api(pipeline):
    with serving(pipeline) as server:
        yield server
