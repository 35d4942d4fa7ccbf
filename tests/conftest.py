import hypothesis
import pytest

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from tests.support import ASR, LLM, TTS, VOICES, serving
from tests.tiny.qwen3_asr import TinyAsr
from tests.tiny.qwen3_omni import TinyOmni
from tests.tiny.requests import CONVERSATIONS, SPEAKERS, TOKENS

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


@pytest.fixture(scope="session")
def tiny_asr(tmp_path_factory):
    return TinyAsr(tmp_path_factory.mktemp("asr"))


@pytest.fixture(scope="session")
def tiny_omni(tmp_path_factory):
    return TinyOmni(tmp_path_factory.mktemp("omni"))


@pytest.fixture(scope="session")
def omni_answers(tiny_omni):
    """transformers' text, codes and audio for each conversation."""
    return {
        name: tiny_omni.answer(tiny_omni.inputs(messages), TOKENS, SPEAKERS[name])
        for name, messages in CONVERSATIONS.items()
    }
