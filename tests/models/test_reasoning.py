"""A model's think block reaches no text, transcript or speech. The engine recites a script."""

import json

import numpy as np
import pytest

from benchmarks.gpu_check.checkpoints.qwen3_omni import TEMPLATE
from benchmarks.gpu_check.checkpoints.tokenizers import TINY_VOCABULARY, write_tokenizer
from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.pipeline import Job, Pipeline
from omni_ray.runtime.streams import stream_of
from tests.scripted import Mortal, collect
from tests.support import serving
from tests.tiny.requests import OPTIONS, ask, sound
from tests.weights.quantised import copy_with, read_tensors

SWITCH = "{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}"
OPENS = "{{ '<think>\\n' }}"
REASONED = "<think>\nNo stop here.\n</think>\n\nYes"
HI = {"conversation": json.dumps({"messages": [{"role": "user", "content": "Hi"}]})}


class Reciter:
    context, vocabulary = 1024, TINY_VOCABULARY

    def __init__(self, monkeypatch, family, tokenizer, reply):
        monkeypatch.setattr(f"omni_ray.models.{family}.thinker.load_engine", lambda *_: self)
        self.tokenizer, self.reply, self.prompts = tokenizer, reply, []

    async def generate(self, prompt, sampling, emitted=()):
        self.prompts.append(self.tokenizer.decode(prompt.tokens))
        tokens = self.tokenizer.encode(f"{self.reply}<|im_end|>")
        for token in tokens[len(emitted) : sampling.max_tokens]:
            yield [token]

    def check_health(self):
        pass


@pytest.fixture
def llm(tmp_path, monkeypatch):
    def llm(ending, reply):
        tokenizer = write_tokenizer(tmp_path, {40: "<think>", 41: "</think>"})  # special tokens
        (tmp_path / "config.json").write_text('{"architectures": ["LlamaForCausalLM"]}')
        (tmp_path / "chat_template.jinja").write_text("{{ '' if tools }}" + TEMPLATE + ending)
        engine = Reciter(monkeypatch, "chat_llm", tokenizer, reply)
        return load_pipeline(Args(llm=str(tmp_path))), engine

    return llm


@pytest.mark.parametrize(("ending", "reply"), [("", REASONED), (OPENS, REASONED[8:])])
def test_a_chat_llm_shows_only_its_answer(llm, ending, reply):
    with serving(llm(ending, reply)[0]) as server:
        answer = server.ask("Hi", stop="stop")
        assert answer.choices[0].message.content == "Yes"
        assert answer.usage.completion_tokens > len("No stop here.")
        (cut,) = server.ask("Hi", max_tokens=6).choices
        assert (cut.message.content or "", cut.finish_reason) == ("", "length")


async def test_a_reply_that_resumes_while_reasoning_goes_on_hiding_it(llm):
    pipeline, engine = llm("", REASONED)
    stages = {"thinker": Mortal(pipeline.stages["thinker"], [4])}
    chunks = await collect(Pipeline(pipeline.specs, stages).chat(Job(), HI))
    assert ("".join(chunk.text for chunk in chunks), len(engine.prompts)) == ("Yes", 2)


def test_a_forced_tool_call_comes_after_the_think_block(llm):
    pipeline, engine = llm(OPENS, ' "arguments": {}}')
    tool = {"type": "function", "function": {"name": "look"}}
    with serving(pipeline) as server:
        (call,) = server.ask("Hi", tools=[tool], tool_choice=tool).choices[0].message.tool_calls
    assert call.function.name == "look"
    assert engine.prompts[-1].endswith('<think>\n\n</think>\n\n{"name": "look",')


def test_qwen3_omni_does_not_speak_its_reasoning(tiny_omni, monkeypatch):
    engine = Reciter(monkeypatch, "qwen3_omni", tiny_omni.tokenizer, "Yes")
    with serving(load_pipeline(Args(omni={"model": str(tiny_omni.folder), **OPTIONS}))) as server:
        plain = ask(server, "text", max_tokens=99)
        engine.reply = REASONED
        np.testing.assert_equal(ask(server, "text", max_tokens=99), plain)
    assert plain[0] == "Yes"


def without_voice(source, folder, **values):
    """A checkpoint as Thinking and Captioner are: no talker, in the config or in the weights."""
    tensors = {k: v for k, v in read_tensors(source).items() if k.startswith("thinker.")}
    copy_with(source, folder, tensors)
    config = json.loads((folder / "config.json").read_text())
    for key in ("talker_config", "code2wav_config", "enable_audio_output"):
        del config[key]
    (folder / "config.json").write_text(json.dumps(config | values))
    return folder


@pytest.mark.parametrize("values", [{"enable_audio_output": False}, {}])
def test_qwen3_omni_loads_without_a_talker(tiny_omni, omni_answers, tmp_path, values):
    folder = without_voice(tiny_omni.folder, tmp_path / "omni", **values)
    pipeline = load_pipeline(Args(omni={"model": str(folder), **OPTIONS}))
    assert list(pipeline.stages) == ["encoder", "thinker"]
    with serving(pipeline) as server:
        (answer,) = server.ask("Good morning.", temperature=0, max_tokens=6).choices
    assert answer.message.content == omni_answers["text"][0]


@pytest.mark.parametrize("ending", [SWITCH, OPENS])
async def test_qwen3_omni_thinking_transcribes_without_reasoning(
    tiny_omni, tmp_path, monkeypatch, ending
):
    folder = without_voice(tiny_omni.folder, tmp_path / "omni", enable_audio_output=False)
    (folder / "chat_template.jinja").write_text(TEMPLATE + ending)
    engine = Reciter(monkeypatch, "qwen3_omni", tiny_omni.tokenizer, REASONED)
    pipeline = load_pipeline(Args(omni={"model": str(folder), **OPTIONS}))
    windows = stream_of([{"audio": sound(20_000), "sample_rate": 16_000}])
    (chunk,) = await collect(pipeline.transcribe(Job(), windows, {}))
    assert chunk.text == " Yes"
    assert engine.prompts[-1].endswith("assistant\n<think>\n\n</think>\n\n")
    assert "".join(chunk.text for chunk in await collect(pipeline.chat(Job(), HI))) == "Yes"
    assert "</think>" not in engine.prompts[-1]
