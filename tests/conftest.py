import hypothesis
import pytest

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.models.cosyvoice3 import lm
from tests.support import ASR, LLM, TTS, VOICES, Recorder, serving
from tests.tiny.audioseal import write_audioseal
from tests.tiny.cosyvoice3 import write_cosyvoice3
from tests.tiny.minicpm_o import MINI_OPTIONS, write_minicpm_o
from tests.tiny.qwen3_asr import TinyAsr
from tests.tiny.qwen3_omni import TinyOmni
from tests.tiny.requests import CONVERSATIONS, SPEAKERS, TOKENS

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_voice_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMNI_RAY_VOICE_STORE", str(tmp_path_factory.mktemp("voices")))
        yield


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
def tiny_cosy(tmp_path_factory):
    return write_cosyvoice3(tmp_path_factory.mktemp("cosy"))


@pytest.fixture(scope="session")
def tiny_mini(tmp_path_factory):
    return write_minicpm_o(tmp_path_factory.mktemp("mini"))


@pytest.fixture(scope="session")
def mini(tiny_mini):
    return load_pipeline(Args(omni={"model": str(tiny_mini), **MINI_OPTIONS}), Recorder())


@pytest.fixture(scope="session")
def tiny_seal(tmp_path_factory):
    return write_audioseal(tmp_path_factory.mktemp("seal"))


@pytest.fixture(scope="session")
def omni_answers(tiny_omni):
    """transformers' text, codes and audio for each conversation."""
    return {
        name: tiny_omni.answer(tiny_omni.inputs(messages), TOKENS, SPEAKERS[name])
        for name, messages in CONVERSATIONS.items()
    }


@pytest.fixture(scope="session")
def cosy(tiny_cosy):
    return load_pipeline(Args(tts=str(tiny_cosy)), Recorder())


@pytest.fixture
def logits(monkeypatch):
    """Each step's of CosyVoice3's talker, with the code that was drawn from them."""
    seen, real = [], lm.draw
    monkeypatch.setattr(
        lm, "draw", lambda row, *rest: seen.append((row, real(row, *rest))) or seen[-1][1]
    )
    return seen
