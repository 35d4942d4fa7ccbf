"""Half duplex, and the checkpoint."""

import asyncio
import base64
import json
import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Qwen3Config, Qwen3ForCausalLM

from omni_ray.config import Args
from omni_ray.errors import ConfigError, NoAudio
from omni_ray.in_process import load_pipeline
from omni_ray.messages import AudioChunk, AudioInput, ChatOptions, ReplyChunk
from omni_ray.models import load_stage, open_models
from omni_ray.models.minicpm_o.messages import TextStates
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import DuplexSpec, Runtime, Sample
from tests.api.realtime.caller import calling
from tests.api.routes.test_voices import upload
from tests.sampled import intercept, of
from tests.scripted import Mortal, collect, joined, part
from tests.support import SENTENCES, samples, serving
from tests.tiny.minicpm_o import CONFIG, MINI_OPTIONS
from tests.tiny.requests import CONVERSATIONS, assert_spelt_by_logprobs, for_openai, frames, sound
from tests.tiny.speech import ANNA, BORIS, CODES, cloning

VOICE = Voice("default", sample=Sample(ANNA))


def audio_input(samples):
    return AudioInput(audio=sound(samples), sample_rate=16_000)


async def chat(pipeline, content="Hello.", voice=VOICE, media=(), seed=1, tokens=25, **options):
    conversation = {"messages": [{"role": "user", "content": content}]}
    options = ChatOptions(conversation=conversation, max_tokens=tokens, **options)
    return text_and_audio(await collect(pipeline.chat(Job(seed=seed), options, voice, media)))


def text_and_audio(chunks):
    return [[c for c in chunks if isinstance(c, kind)] for kind in (ReplyChunk, AudioChunk)]


def text_of(chunks):
    return "".join(chunk.text for chunk in chunks)


@pytest.fixture
def prompts(mini, monkeypatch):
    """Each prompt that the thinker's engine gets."""
    llm, seen = part(mini, "thinker")._llm, []
    real = llm.generate
    monkeypatch.setattr(llm, "generate", lambda p, *rest: seen.append(p) or real(p, *rest))
    return seen


def decoded(mini, prompt):
    """With a dot for each row of media."""
    tokenizer = part(mini, "thinker")._prompts.tokenizer
    return tokenizer.decode(list(prompt.tokens), False).replace("<|audio|>", ".")


def test_minicpm_o_states_its_duplex_units(mini):
    assert mini.spec("duplex").duplex == DuplexSpec(unit_seconds=1, sample_rate=16_000)


async def test_minicpm_o_puts_the_voice_and_each_medium_in_its_place(mini, prompts):
    content = [
        {"type": "text", "text": "<|audio|><image>"},
        *({"type": k} for k in ("audio", "image", "video")),
    ]
    media = [
        audio_input(8000),
        {"kind": "image", "frames": frames(1, 60, 100)},
        {"kind": "video", "frames": frames(2, 30, 30)},
    ]
    await chat(mini, content, media=media, tokens=1)
    assert decoded(mini, prompts[0]) == (
        "<|im_start|>system\nClone the voice in the provided audio prompt.\n"
        f"<|audio_start|>{'.' * 13}<|audio_end|>\n"
        "As an assistant, you will speak using this voice style.<|im_end|>\n"
        "<|im_start|>user\n.<image>\n<|audio_start|>.....<|audio_end|>\n"
        "<image_id>0</image_id><image>....</image><slice>....</slice><slice>....</slice>\n"
        "<image>....</image>\n<image>....</image><|im_end|>\n"
        "<|im_start|>assistant\nthought\n<|tts_bos|>"
    )
    assert len(prompts[0].media) == 13 + 5 + 5 * 4  # the user's own two are letters


async def test_minicpm_o_text_and_states_equal_an_uncached_qwen3(mini, tiny_mini, prompts):
    reply, audio = await chat(mini, sampling={"temperature": 0}, stop=["!"])
    qwen = Qwen3ForCausalLM(Qwen3Config(**{k: v for k, v in CONFIG.items() if "config" not in k}))
    stored = load_file(tiny_mini / "model-00002-of-00003.safetensors")
    qwen.load_state_dict({name.removeprefix("llm."): tensor for name, tensor in stored.items()})
    (prompt,), speech = prompts, [TextStates.of(chunk) for chunk in reply]
    spoken = [token for chunk in speech for token in chunk.token_ids]
    banned = [*prompt.banned, *part(mini, "thinker")._llm.banned]
    with torch.no_grad():
        rows = qwen.model.embed_tokens(torch.tensor([*prompt.tokens, *spoken]))
        for media in prompt.media:
            rows[media.start] = torch.tensor(media.rows[0])
        hidden = qwen.model(inputs_embeds=rows[None]).last_hidden_state[0, len(prompt.tokens) - 1 :]
        logits = qwen.lm_head(hidden).index_fill(1, torch.tensor(banned), -torch.inf)
    assert len(spoken) > 10 and logits[:-1].argmax(1).tolist() == spoken
    states = np.concatenate([chunk.hidden_states for chunk in speech if chunk.token_ids])
    np.testing.assert_allclose(states, hidden[1:], atol=1e-4)
    assert 0.02 < joined(audio).std() < 0.6


async def test_minicpm_o_batches_unlike_requests_and_keeps_their_voices_apart(mini):
    requests = [
        {},
        {"voice": Voice("", sample=Sample(BORIS))},
        {"content": [{"type": "audio"}], "media": [audio_input(500_000)], "seed": 2},
    ]
    alone = [await chat(mini, **options) for options in requests]
    together = await asyncio.gather(*(chat(mini, **options) for options in requests))
    for (text, audio), (expected_text, expected) in zip(together, alone, strict=True):
        assert text_of(text) == text_of(expected_text)
        np.testing.assert_array_equal(joined(audio), joined(expected))
    assert len({joined(audio)[:4800].tobytes() for _, audio in alone}) == 3


async def reply_and_reading(new_pipeline):
    text, audio = await chat(new_pipeline(), tokens=35)
    reading = new_pipeline().speak(Job(seed=1), stream_of([{"text": "Read me out. " * 2}]), VOICE)
    return text_of(text), joined(audio), joined(await collect(reading))


@pytest.fixture(scope="module")
def undisturbed(mini):
    return asyncio.run(reply_and_reading(lambda: mini))


@pytest.mark.parametrize("stage", ["encoder", "thinker", "talker", "vocoder"])
async def test_minicpm_o_resumes_a_reply_and_a_reading(mini, undisturbed, stage):
    def mortal():
        dying = Mortal(mini.stages[stage], [1] if stage == "encoder" else [1, 0, 1])
        return Pipeline(mini.specs, {**mini.stages, stage: dying})

    for ours, expected in zip(await reply_and_reading(mortal), undisturbed, strict=True):
        np.testing.assert_array_equal(ours, expected)


async def test_minicpm_o_marks_its_words_for_truncation(mini):
    text = "One two three four five six."
    chunks = await collect(mini.speak(Job(seed=1), stream_of([{"text": text}]), VOICE))
    marks = [word for chunk in chunks for word in chunk.words or ()]
    assert "".join(mark.word for mark in marks) == text.replace(" ", "")
    assert marks[0].start == 0.12 and all(mark.start < mark.end for mark in marks)


async def test_minicpm_o_names_a_finished_reply_that_has_no_audio(mini, monkeypatch):
    intercept(monkeypatch, lambda _: CODES, of(part(mini, "talker")._decoder))
    reply, _ = await chat(mini, voice=None, tokens=9)
    assert text_of(reply)
    reply, audio = await chat(mini, tokens=9)  # one that was cut short may have none
    assert not len(joined(audio))
    with pytest.raises(NoAudio):
        await chat(mini, stop=[text_of(reply)[-2:]])
    with pytest.raises(NoAudio):
        await collect(mini.speak(Job(), stream_of([{"text": "Hello"}]), VOICE))
    assert await collect(mini.speak(Job(), stream_of([{"text": "```python\n```"}]), VOICE)) == []


def spoken_answer(server):
    completion = server.openai.chat.completions.create(
        model="gpt-audio",
        messages=for_openai(CONVERSATIONS["mixed"]),
        modalities=["text", "audio"],
        max_tokens=12,
        seed=1,
    )
    return completion.choices[0].message.audio


def test_minicpm_o_serves_chat_transcription_speech_and_realtime(mini, api, tmp_path):
    with serving(mini, voice_store=str(tmp_path)) as server:
        audio = spoken_answer(server)
        assert audio.transcript and samples(base64.b64decode(audio.data))[0].std() > 0.02
        assert server.hear(api.say(SENTENCES[0])).text
        assert upload(server, "Boris", BORIS, ref_text="").json()["voice"]["ref_text"] == ""
        usual, boris = server.say("Hi there."), server.say("Hi there.", voice="Boris")
        assert usual == server.say("Hi there.", **cloning(ANNA)) != boris
        with calling(server) as caller:
            caller.update(audio={"output": {"voice": "Boris"}})
            caller.read("Good morning to you.")
            assert caller.reply().ending[0] == "completed"


async def test_minicpm_o_gives_a_transcripts_log_probabilities(mini):
    async def transcribe(**options):
        (chunk,) = await collect(mini.transcribe(Job(), stream_of([audio_input(8000)]), options))
        return chunk

    plain, scored = await transcribe(), await transcribe(logprobs=True)
    assert plain.logprobs is None and scored.text == plain.text
    assert_spelt_by_logprobs(scored)


@pytest.fixture
def copy(tiny_mini, tmp_path):
    return shutil.copytree(tiny_mini, tmp_path / "model")


def models(folder):
    return open_models(Args(omni={"model": str(folder), **MINI_OPTIONS}))


@pytest.mark.parametrize(
    ("stage", "needed"),
    [
        ("encoder", "00001-of|onnx"),
        ("thinker", "00002-of"),
        ("talker", "00003-of"),
        ("vocoder", r"\.pt"),
    ],
)
def test_minicpm_o_stages_read_only_their_own_files(copy, stage, needed):
    for file in copy.rglob("*"):
        if file.suffix in (".safetensors", ".pt", ".onnx") and not re.search(needed, file.name):
            file.write_bytes(b"damaged")
    assert load_stage(models(copy), Runtime(stage, 1))["duplex"].check_health() is None


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("tts.emb_text.weight", "lacks the tensor tts.emb_text"),
        ("tts.more", "no place for: tts.more"),
    ],
)
def test_minicpm_o_loads_strictly(copy, name, problem):
    shard, index = copy / "model-00003-of-00003.safetensors", copy / "model.safetensors.index.json"
    tensors, homes = load_file(shard), json.loads(index.read_text())["weight_map"]
    if tensors.pop(name, None) is None:
        tensors[name], homes[name] = torch.ones(1), shard.name
    else:
        del homes[name]
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, shard)
    index.write_text(json.dumps({"weight_map": homes}))
    with pytest.raises(ConfigError, match=problem):
        load_stage(models(copy), Runtime("talker", 1))


def test_minicpm_o_tells_its_asset_sets_apart_and_refuses_others_by_name(copy):
    assets = copy / "assets/token2wav"
    (assets / "config.yaml").touch()
    with pytest.raises(
        ConfigError, match=r"no set that we know: it (also has config|lacks hift_or)"
    ):
        models(copy)
    (assets / "hift.pt").rename(assets / "hift_original.pt")
    with pytest.raises(ConfigError, match=r"it lacks hift\.pt"):
        models(copy)
    (assets / "hift.pt").write_bytes(b"of the causal kind")
    assert load_stage(models(copy), Runtime("vocoder", 1))
    (assets / "flow.yaml").write_text("flow: !new:cosyvoice.flow.flow.CausalMaskedDiffWithDiT {}")
    with pytest.raises(
        ConfigError, match=r"flow\.kind: Input should be 'CausalMaskedDiffWithXvec'"
    ):
        models(copy)
    (copy / "config.json").write_text(json.dumps(CONFIG | {"version": 2.6}))
    with pytest.raises(ConfigError, match=r"MiniCPM-o 2\.6"):
        models(copy)


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"precision": "bfloat16"}])
async def test_minicpm_o_runs_at_lower_precision(tiny_mini, options):
    pipeline = load_pipeline(Args(omni={"model": str(tiny_mini), **options}))
    content = [{"type": "audio"}, {"type": "image"}]
    media = [audio_input(8000), {"kind": "image", "frames": frames(1, 3, 900)}]
    text, audio = await chat(pipeline, content, media=media, tokens=12)
    assert text_of(text) and 0.02 < joined(audio).std() < 0.6
