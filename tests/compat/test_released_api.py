"""What b299fd4 released keeps working."""

import importlib
import inspect
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pkgutil import resolve_name

import pytest

from omni_ray.api.context import RequestContext
from omni_ray.api.schemas.chat import ChatRequest
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.models import FAMILIES
from omni_ray.payload import Reference
from omni_ray.pipeline import Pipeline
from omni_ray.stages import Hearing, ModelSpec, Senses
from tests.compat.released import KEPT, NAMES, SIGNATURES, check_names


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("module", [name for name in NAMES if "vllm_" not in name])
def test_every_released_name_imports(module):
    assert importlib.import_module(module).__name__ == module
    check_names(module)


def test_the_modules_that_need_vllm_are_in_the_table():
    """`tests/engines/vllm` imports them."""
    assert all(find_spec(module) for module in NAMES if "vllm_" in module)


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_public_api_keeps_its_signatures(name):
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    spelt = [
        stars.get(it.kind, "") + it.name + ("" if it.default is it.empty else "=")
        for it in inspect.signature(resolve_name(name)).parameters.values()
    ]
    released = SIGNATURES[name]
    if released and released[-1].startswith("**"):  # it stays last, so new keywords precede it
        assert spelt.pop() == released[-1]
        released = released[:-1]
    assert spelt[: len(released)] == released
    assert all(added.endswith("=") for added in spelt[len(released) :])


@pytest.mark.filterwarnings("error")
def test_the_public_api_takes_its_released_spellings_without_a_warning():
    hearing, senses = Hearing(8000, 30, {}), Senses(1, 1, 1, 1, (1, 1), (1, 1), 1, 1)
    spec = ModelSpec("m", {}, hearing=hearing, paces=True, senses=senses)
    assert spec == ModelSpec("m", {}, audio_input=hearing, supports_speed=True, multimodal=senses)
    assert (spec.hearing, spec.paces, spec.senses) == (hearing, True, senses)
    assert replace(senses, unit=14).patch_size == replace(senses, patch_size=14).unit == 14
    assert replace(spec, paces=False).supports_speed is False
    assert Pipeline([spec], {}, patience=3)._timeout == 3
    reference = Reference(None, doubted=lambda: True)
    assert reference.suspected()
    reference.doubted = lambda: False
    assert not reference.suspected()


def test_the_families_are_listed_as_they_were():
    released = {
        "whisper:Whisper": "asr",
        "qwen3_asr:Qwen3ASR": "asr",
        "chat_llm:ChatLLM": "llm",
        "piper:Piper": "tts",
        "cosyvoice3:CosyVoice3": "tts",
        "qwen3_omni:Qwen3Omni": "omni",
        "minicpm_o:MiniCpmO": "omni",
    }
    assert type(FAMILIES) is dict and FAMILIES.items() >= released.items()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_old_module_is_a_view_of_the_new():
    from omni_ray.bench import load
    from omni_ray.engines.recent import Recent

    from omni_ray.cli.bench import load as new

    gap = new.GAP
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(load, "GAP", 7)
        assert new.GAP == 7
    assert load.GAP == new.GAP == gap and load.run_clients is new.run_clients
    starred = {}
    exec("from omni_ray.link import *", starred)
    assert starred["Link"] is resolve_name("omni_ray.rpc.caller:StageCaller")
    with pytest.raises(ImportError):
        exec("from omni_ray.link import Nothing", {})
    recent = Recent(2, len)
    assert [recent.get(key, lambda key=key: key) for key in ("a", "long", "a")] == [
        "a",
        "long",
        "a",
    ]


def test_only_old_spellings_warn_in_a_new_process():
    def run(code):
        flags = ["-W", "error::DeprecationWarning:__main__"]
        return subprocess.run([sys.executable, *flags, "-c", code], capture_output=True, text=True)

    assert run(f"import {', '.join(KEPT)}").returncode == 0
    assert "deployments.roster is deprecated" in run("import deployments.roster").stderr
    command = [
        sys.executable,
        "-W",
        "error",
        "-m",
        "omni_ray.local_only",
        "python",
        "-c",
        "print(1)",
    ]
    assert subprocess.check_output(command) == b"1\n"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_conversation_of_still_takes_a_chat_completions_body():
    from omni_ray.api.conversation import conversation_of

    messages = [{"role": "user", "content": "Hi"}]
    context = RequestContext(Service(Pipeline([], {}), Args(llm="m"), Signer("test")), "id")
    asked, spec = ChatRequest(messages=messages), ModelSpec("m", {})
    built = await conversation_of(exchange=context, asked=asked, spec=spec)
    assert built == ({"messages": messages}, [])
