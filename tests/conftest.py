"""Fixtures that files share. Each imports its own models, as transformers takes seconds."""

import os
import pickle

import hypothesis
import pytest
from filelock import FileLock

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from tests.support import ASR, LLM, THREADS, TTS, VOICES, Recorder, serving

pytest.register_assert_rewrite("tests.structured", "tests.order_agent")
pytest_plugins = ["tests.scheduling"]

# Idle OpenMP threads would spin on cores that other tests need. Torch reads this on import.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_voice_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMNI_RAY_VOICE_STORE", str(tmp_path_factory.mktemp("voices")))
        yield


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """A folder that this run's workers share. It is the run's own, so nothing in it is stale."""
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder


@pytest.fixture(scope="session", autouse=True)
def _own_graph_cache(run_folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMNI_RAY_CACHE", str(run_folder / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _thread_limit():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("omni_ray.in_process.default_threads", lambda: THREADS)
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
    from tests.tiny.qwen3_asr import TinyAsr

    return TinyAsr(tmp_path_factory.mktemp("asr"))


@pytest.fixture(scope="session")
def tiny_omni(tmp_path_factory):
    from tests.tiny.qwen3_omni import TinyOmni

    return TinyOmni(tmp_path_factory.mktemp("omni"))


@pytest.fixture(scope="session")
def tiny_cosy(tmp_path_factory):
    from tests.tiny.cosyvoice3 import write_cosyvoice3

    return write_cosyvoice3(tmp_path_factory.mktemp("cosy"))


@pytest.fixture(scope="session")
def tiny_mini(tmp_path_factory):
    from tests.tiny.minicpm_o import write_minicpm_o

    return write_minicpm_o(tmp_path_factory.mktemp("mini"))


@pytest.fixture(scope="session")
def mini(tiny_mini):
    from tests.tiny.minicpm_o import MINI_OPTIONS

    return load_pipeline(Args(omni={"model": str(tiny_mini), **MINI_OPTIONS}), Recorder())


@pytest.fixture(scope="session")
def tiny_seal(tmp_path_factory):
    from tests.tiny.audioseal import write_audioseal

    return write_audioseal(tmp_path_factory.mktemp("seal"))


@pytest.fixture(scope="session")
def omni_answers(tiny_omni, run_folder):
    """transformers' text, codes and audio for each conversation."""
    from tests.tiny.requests import CONVERSATIONS, SPEAKERS, TOKENS

    path = run_folder / "omni_answers.pickle"  # one worker computes them for all
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            answers = {
                name: tiny_omni.answer(tiny_omni.inputs(messages), TOKENS, SPEAKERS[name])
                for name, messages in CONVERSATIONS.items()
            }
            path.write_bytes(pickle.dumps(answers))
    return pickle.loads(path.read_bytes())


@pytest.fixture(scope="session")
def cosy(tiny_cosy):
    return load_pipeline(Args(tts=str(tiny_cosy)), Recorder())


@pytest.fixture
def logits(monkeypatch):
    """Each step's of CosyVoice3's talker, with the code that was drawn from them."""
    from tests.sampled import intercept

    seen = []
    intercept(monkeypatch, lambda it: seen.append((it.scores, it.token)) or it.token)
    return seen
