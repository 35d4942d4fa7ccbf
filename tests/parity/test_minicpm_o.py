import json
import shutil

import numpy as np
import pytest
import torch

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.models.common.speech.features import sample_audio
from omni_ray.models.common.speech.flow import starting_noise
from omni_ray.models.minicpm_o import speech_lm
from omni_ray.models.minicpm_o.llm import rows_of
from omni_ray.models.minicpm_o.messages import TextStates
from omni_ray.payload import Payload
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Call
from tests.models.test_minicpm_o import audio_input, chat
from tests.models.test_minicpm_o_duplex import converse, script, units
from tests.parity.asking import ask, assert_near, checkout
from tests.sampled import intercept
from tests.scripted import collect, joined, part
from tests.tiny.minicpm_o import CONFIG, MINI_OPTIONS, WIDE, write_minicpm_o
from tests.tiny.requests import frames
from tests.tiny.speech import ANNA, BORIS

pytestmark = pytest.mark.slow
CLIP = sample_audio(ANNA, 16_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_minicpm_o(tmp_path_factory.mktemp("wide"), WIDE)


def served(folder):
    options = MINI_OPTIONS | {"duplex_context": 4096, "duplex_temperature": 0}
    return load_pipeline(Args(omni={"model": str(folder), **options}))


@pytest.fixture(scope="module")
def wide(folder):
    return served(folder)


@pytest.fixture
def probabilities(monkeypatch):
    """The talker's distribution at each step, with the code that was sampled."""
    seen = []
    intercept(
        monkeypatch,
        lambda it: seen.append((it.probabilities, it.token)) or it.token,
        lambda decoder, _: isinstance(decoder._embed.__self__, speech_lm.MiniSpeechLm),
    )
    return seen


async def speech_of(pipeline, monkeypatch, clip):
    """What their vocoder must be given. The noises fill as ours runs."""
    call = Call(Payload(task="speak"), stream_of([Payload(clip=clip)]))
    voice = (await collect(part(pipeline, "encoder").run(call)))[1].bulk
    hift, noises = part(pipeline, "vocoder")._hift, []
    real = hift.noise_at
    monkeypatch.setattr(hift, "noise_at", lambda p: noises.append(real(p)[0].numpy()) or real(p))
    flow_noise = starting_noise(torch.device("cpu"))[:1000].numpy()
    return {"voice": dict(voice), "flow_noise": flow_noise, "source_noises": noises}


@pytest.mark.parametrize("clip", [ANNA, BORIS], ids=["under 100 frames", "over 100 frames"])
async def test_minicpm_o_flow_and_vocoder_equal_the_makers_modules(wide, folder, monkeypatch, clip):
    speech, vocoder, mels = await speech_of(wide, monkeypatch, clip), part(wide, "vocoder"), []
    codes = np.random.default_rng(0).integers(6561, size=140)
    inputs = [Payload(speech["voice"], kept=True), Payload(codes=codes, ends=True)]
    with vocoder._hift.register_forward_pre_hook(lambda _, args: mels.append(args[0][0].numpy())):
        chunks = await collect(vocoder.run(Call(Payload(task="speak", seed=1), stream_of(inputs))))
    padded = [4218] * 3 + codes.tolist()
    steps = [(padded[n : n + 28], n == 125) for n in range(0, 150, 25)]
    theirs, audio = ask("mini_makers.vocoder", folder=str(folder), steps=steps, **speech)
    assert_near("flow", np.hstack(mels), np.hstack(theirs), 2e-4)
    assert not audio[0][:3840].any()  # we leave this silence out
    assert_near("audio", joined(chunks), np.concatenate(audio)[3840:].clip(-1, 1), 2e-3)


@pytest.mark.parametrize("attention", ["full_attention", "sliding_recompute"])
async def test_minicpm_o_prompt_and_talker_equal_the_makers(
    tiny_mini, tmp_path, monkeypatch, probabilities, attention
):
    repo, copy = checkout("MINICPM_O_REPO"), shutil.copytree(tiny_mini, tmp_path / "model")
    config = CONFIG | {"tts_config": CONFIG["tts_config"] | {"attention_type": attention}}
    (copy / "config.json").write_text(json.dumps(config))
    llm, prompts = part(pipeline := served(copy), "thinker")._llm, []
    probabilities.clear()  # of the warm-up
    real = llm.generate
    monkeypatch.setattr(llm, "generate", lambda p, *rest: prompts.append(p) or real(p, *rest))
    image, audio = frames(1, 120, 170), audio_input(72_345)
    media = [{"kind": "image", "frames": image}, audio]
    reply, _ = await chat(pipeline, [{"type": "image"}, {"type": "audio"}], media=media, tokens=34)
    tokens = [token for chunk in reply for token in TextStates.of(chunk).token_ids]
    inputs = {"clip": CLIP, "image": image[0], "audio": audio.audio, "tokens": tokens}
    codes = [code for _, code in probabilities]
    rows, theirs = ask(
        "mini_makers.half_duplex", repo=repo, folder=str(copy), codes=codes, **inputs
    )
    assert len(tokens) > 20
    assert_near("prompt rows", llm._embed(rows_of(prompts[0])), rows, 1e-4)
    assert_near(
        f"talker's probabilities, {attention}", [row for row, _ in probabilities], theirs, 1e-5
    )


async def test_minicpm_o_duplex_loop_equals_the_makers(wide, folder, monkeypatch, probabilities):
    repo, speech = checkout("MINICPM_O_REPO"), await speech_of(wide, monkeypatch, ANNA)
    turn = [
        "<|speak|>Well, <|chunk_eos|>",
        "<|listen|>then<|chunk_tts_eos|>",
        "<|chunk_eos|>",
        "<|speak|>" + "a" * 18 + "!",  # the last draw is not used
        "<|speak|>bye<|turn_eos|>",
    ]
    lines = (
        ["<|listen|>"] * 3 + turn + ["<|listen|>"] * 29 + turn[:1] + turn[-1:] + ["<|listen|>"] * 2
    )
    draws, inputs = (
        script(wide, monkeypatch, *lines),
        units(len(lines), {2: {"frames": frames(1, 50, 70)}}),
    )
    talked, real = [], part(wide, "talker").run

    async def recorded(call):
        async for chunk in real(call):
            talked.append(chunk)
            yield chunk

    monkeypatch.setattr(part(wide, "talker"), "run", recorded)
    reply, audio = await converse(wide, inputs)
    prompts = part(wide, "thinker")._prompts
    # After a turn's end they draw freely, and we take the likeliest terminator.
    ended = "".join(lines).replace("!", "").replace("<|turn_eos|>", "<|turn_eos|><|chunk_eos|>")
    theirs, results = ask(
        "mini_makers.duplex",
        repo=repo,
        folder=str(folder),
        clip=CLIP,
        units=inputs,
        tokens=prompts.tokenizer.encode(ended).ids,
        codes={chunk.unit: chunk.resume.drawn for chunk in talked},
        **speech,
    )
    drawn = prompts.tokenizer.encode(ended).ids
    theirs = [
        d for n, d in enumerate(theirs) if not n or drawn[n - 1] != prompts.ids["<|turn_eos|>"]
    ]
    del draws[prompts.tokenizer.encode("".join(lines)).tokens.index("!")]
    assert [token for token, _ in draws] == [token for token, _ in theirs]
    assert_near("duplex logits", [row for _, row in draws], [row for _, row in theirs], 5e-4)
    assert [(c.text, c.reply is None, c.ends) for c in reply] == [
        (r["text"], r["is_listen"], r["end_of_turn"]) for r in results
    ]
    spoken = [results[chunk.unit] for chunk in talked]
    used = [
        row
        for c, r in zip(talked, spoken, strict=True)
        for row in r["probabilities"][: len(c.resume.drawn)]
    ]
    assert_near("duplex talker's probabilities", [row for row, _ in probabilities], used, 1e-5)
    sounds = [r["audio_waveform"] for r in spoken if r["audio_waveform"] is not None]
    assert_near("duplex audio", joined(audio), np.concatenate(sounds), 2e-3)
