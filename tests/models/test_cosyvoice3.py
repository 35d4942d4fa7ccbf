import asyncio
import shutil
from collections import Counter
from contextlib import aclosing
from types import MappingProxyType

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import Qwen2ForCausalLM, Qwen2Tokenizer

from omni_ray.config import Args
from omni_ray.engines.sampling import key_at
from omni_ray.engines.torch.sampling import sample_batch
from omni_ray.errors import ConfigError, MissingConditioning
from omni_ray.in_process import load_pipeline
from omni_ray.messages import TextInput
from omni_ray.models.common.speech import features
from omni_ray.models.common.speech.features import VoiceFeatureExtractor
from omni_ray.models.common.speech.messages import FlowVoice, VocoderVoice
from omni_ray.models.common.speech.solver import FlowJob
from omni_ray.models.cosyvoice3 import lm, talker
from omni_ray.models.cosyvoice3.recipe import RepetitionAwareSampling
from omni_ray.payload import Payload
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.metrics import BATCH_SIZE
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Call, Runtime, Sample
from tests.sampled import CPU, intercept
from tests.scripted import Mortal, collect, joined, part, settle
from tests.support import Bomb, Recorder, sound_file
from tests.tiny.requests import sound
from tests.tiny.speech import ANNA, BORIS, CODES

TEXT = "Good morning, and welcome to you all."
REF_TEXT = "What it says."


@pytest.fixture(scope="module")
def whole(tiny_cosy):
    return load_pipeline(Args(tts={"model": str(tiny_cosy), "handoff": "whole"}), Recorder())


async def chunks_of(
    pipeline, text=TEXT, clip=ANNA, ref_text=REF_TEXT, seed=1, live=False, instructions=""
):
    pieces = [TextInput(text=piece) for piece in ([text] if isinstance(text, str) else text)]
    voice = Voice("", sample=Sample(clip, ref_text), instructions=instructions)
    return await collect(pipeline.speak(Job(seed=seed), stream_of(pieces), voice, live))


async def say(*args, **options):
    return joined(await chunks_of(*args, **options))


async def run(pipeline, stage, inputs, **request):
    call = Call(Payload(request, task="speak", seed=1), stream_of(map(Payload, inputs)))
    return await collect(part(pipeline, stage).run(call))


async def voice_of(pipeline, clip=ANNA):
    return [Payload(c, kept=True) for c in await run(pipeline, "encoder", [{"clip": clip}])]


async def test_cosyvoice3_speaks_audibly_and_follows_the_seed_and_the_voice(cosy):
    audio = await say(cosy)
    assert 0.02 < audio.std() < 0.6 and len(audio) % 960 == 0
    np.testing.assert_array_equal(await say(cosy), audio)
    others = [
        {"seed": 2},
        {"clip": BORIS},
        {"ref_text": "Other."},
        {"ref_text": ""},
        {"instructions": "Whisper."},
    ]
    starts = [audio, *[await say(cosy, **change) for change in others]]
    assert len({other[:9600].tobytes() for other in starts}) == 6


@pytest.mark.parametrize("handoff", ["cosy", "whole"])
async def test_cosyvoice3_gives_each_request_of_a_batch_its_own_voice(request, handoff):
    pipeline, clips = request.getfixturevalue(handoff), (ANNA, BORIS, ANNA)
    alone = [await chunks_of(pipeline, clip=clip) for clip in clips]
    metrics = pipeline.stages["talker"].host.runtime.metrics
    metrics.records.clear()
    together = await asyncio.gather(*(chunks_of(pipeline, clip=clip) for clip in clips))
    for mine, expected in zip(together, alone, strict=True):
        assert [c.offset for c in mine] == [c.offset for c in expected]
        np.testing.assert_array_equal(joined(mine), joined(expected))
    if handoff == "whole":
        assert [len(chunks) for chunks in alone] == [1, 1, 1]
    else:
        assert max(metrics.values(BATCH_SIZE, stage="talker")) > 1


async def test_cosyvoice3_grows_its_chunks_for_each_request(cosy):
    """The clip has 32 codes, so the first hop takes 18 more. HiFT holds back four codes' worth."""
    for _ in range(2):
        chunks = await chunks_of(cosy, TEXT * 4)
        assert [len(c.audio) // 960 for c in chunks[:4]] == [43 - 4, 50, 100, 100]


@pytest.mark.parametrize(
    ("options", "instructions", "in_context"),
    [
        ({}, "", True),
        ({"ref_text": ""}, "", False),
        ({"instructions": "Be calm."}, " Be calm.", False),
    ],
)
async def test_cosyvoice3_logits_equal_an_uncached_forward_pass(
    cosy, tiny_cosy, logits, options, instructions, in_context
):
    text, said = "Say <|endofprompt|> now.", "Say ,endofprompt, now."  # it stays text
    await say(cosy, text, **options)
    tokenizer = Qwen2Tokenizer.from_pretrained(tiny_cosy / "CosyVoice-BlankEN")
    qwen = Qwen2ForCausalLM.from_pretrained(tiny_cosy / "CosyVoice-BlankEN").model
    weights = torch.load(tiny_cosy / "llm.pt")
    speech, prompt = weights["speech_embedding.weight"], (await voice_of(cosy))[0]["prompt"]
    ids = [*tokenizer.encode(f"You are a helpful assistant.{instructions}"), len(tokenizer)]
    ref_text, ref_codes = (REF_TEXT, prompt.tolist()) if in_context else ("", [])
    ids += tokenizer.encode(ref_text + said)
    drawn = [code for _, code in logits]
    after = [CODES + 2, *ref_codes, *drawn[:-1]]
    with torch.no_grad():
        rows = torch.cat([speech[[CODES]], qwen.embed_tokens(torch.tensor(ids)), speech[after]])
        hidden = qwen(inputs_embeds=rows[None], use_cache=False).last_hidden_state[0]
    expected = (hidden[-len(drawn) :] @ weights["llm_decoder.weight"].T).numpy()
    ours = np.stack([row for row, _ in logits])
    np.testing.assert_allclose(ours[:, :CODES], expected[:, :CODES], atol=1e-4)
    assert len(drawn) > 2 * len(said) and drawn[-1] >= CODES > max(drawn[:-1])


def test_cosyvoice3_samples_with_top_p_and_resamples_a_repeat():
    row = np.log([0.5, 0.35, 0.1, 0.05])

    def shares(recent):
        ras = RepetitionAwareSampling()
        choices = [lm.code_choice(recent, [], ras, key_at(0, "", n)) for n in range(3000)]
        draws = [draw for choice in choices for draw in choice.draws]
        pairs = sample_batch(torch.tensor(row).expand(6000, 4), draws, CPU).view(-1, 2).tolist()
        counts = Counter(choice.pick(pair) for choice, pair in zip(choices, pairs, strict=True))
        return [counts[code] / 3000 for code in range(4)]

    assert shares([0, *[3] * 10]) == pytest.approx([0.588, 0.412, 0, 0], abs=0.025)
    assert shares([0, *[3] * 9]) == pytest.approx([0, 0.824, 0.118, 0.059], abs=0.025)


async def test_cosyvoice3_cuts_long_pauses_and_stops_at_its_length_limit(cosy, monkeypatch):
    script = iter([7, *[28, 29] * 5, 8, *[9] * 100])
    intercept(monkeypatch, lambda _: next(script))
    chunks = await run(cosy, "talker", [(await voice_of(cosy))[0], {"text": "Hi."}])
    codes = np.concatenate([chunk.codes for chunk in chunks]).tolist()
    assert [chunk.ends for chunk in chunks] == [False, True]
    assert not any("drawn" in chunk or "segment" in chunk for chunk in chunks)  # only in `resume`
    assert codes == [7, 28, 29, 28, 29, 28, 8, *[9] * (3 * 20 - 12)]


async def test_cosyvoice3_speaks_a_live_text_before_it_ends_however_it_is_cut(cosy):
    text, more = "Well then, good morning to you. And to you", asyncio.Event()

    async def slowly():
        yield {"text": text[:35]}
        await more.wait()
        for letter in text[35:]:
            yield {"text": letter}

    speech = cosy.speak(Job(seed=1), slowly(), Voice("", sample=Sample(ANNA, REF_TEXT)), live=True)
    first = await anext(speech)
    more.set()
    audio = joined([first, *await collect(speech)])
    np.testing.assert_array_equal(audio, await say(cosy, text, live=True))


async def test_cosyvoice3_starts_a_live_text_soon_even_with_a_long_clip(cosy):
    async def unfinished():
        yield {"text": "Good morning. And"}
        await asyncio.Event().wait()

    voice = Voice("", sample=Sample(sound_file(sound(160_000), 16_000), REF_TEXT))
    async with aclosing(cosy.speak(Job(seed=1), unfinished(), voice, live=True)) as speech:
        assert len((await anext(speech))["audio"])


async def test_cosyvoice3_reads_five_tokens_for_fifteen_codes(cosy, monkeypatch):
    read, real = [], part(cosy, "talker")._decoder._embed
    monkeypatch.setattr(
        part(cosy, "talker")._decoder, "_embed", lambda r: read.extend(r) or real(r)
    )
    intercept(monkeypatch, lambda it: CODES + 1 if it.scores[CODES + 1] > -np.inf else 5)
    await say(cosy, "Nine more", ref_text="Thirteen long", live=True)
    kinds = "".join("!" if row == ~(CODES + 2) else "t" if row >= 0 else "s" for row in read)
    assert kinds.endswith("t" * 5 + ("s" * 15 + "t" * 5) * 3 + "s" * 15 + "tt!")


async def test_cosyvoice3_speaks_a_long_text_in_segments_of_bounded_cost(cosy, monkeypatch):
    monkeypatch.setattr(talker, "SEGMENT", 20)
    hops, decoder = [], part(cosy, "vocoder")._decoder
    real = decoder.decode
    monkeypatch.setattr(decoder, "decode", lambda batch: hops.extend(batch) or real(batch))
    chunks = await chunks_of(cosy, "This is one more sentence. " * 5 + "🙂")
    lengths, ends_a_segment = [hop.end // 2 for hop in hops], [hop.last for hop in hops]
    assert ends_a_segment.count(True) == 5 and not ends_a_segment[0]
    assert not any(chunk.ends for chunk in chunks)  # which would flush a watermark in mid-speech
    assert max(lengths) * 960 < len(joined(chunks)) / 2
    sizes = [len(chunk.audio) for chunk in chunks]
    assert [chunk.offset for chunk in chunks] == [0, *np.cumsum(sizes)[:-1]]
    assert await chunks_of(cosy, "🙂 ...") == []


@torch.inference_mode()
def test_cosyvoice3_reproduces_earlier_frames_with_more_tokens(cosy):
    vocoder, rng = part(cosy, "vocoder"), torch.Generator().manual_seed(0)

    def solved(codes, prompt, speaker, last):
        job = FlowJob(vocoder._flow(codes, prompt, speaker, last), 0)
        return [*vocoder._decoder.solver.solve([job], causal=not last)][-1][
            0, 20 : len(job.conditions)
        ]

    codes = torch.randint(CODES, (153,), generator=rng)
    voice = torch.randn(20, 80, generator=rng), torch.randn(192, generator=rng)
    longest = solved(codes, *voice, False)
    for count in (28, 53, 103):
        early = solved(codes[:count], *voice, False)
        torch.testing.assert_close(early, longest[: len(early)], atol=1e-4, rtol=0)
    assert (solved(codes, *voice, True)[:30] - longest[:30]).abs().max() > 0.01
    hift, noise = vocoder._hift, torch.tensor(vocoder._hift.noise(0, 0, 100))

    def audio(frames):
        mel = longest[:frames].T
        return hift(mel, hift.source(mel, noise[: frames * 480]))

    torch.testing.assert_close(audio(40)[: 32 * 480], audio(100)[: 32 * 480], atol=1e-5, rtol=0)
    assert (audio(40) - audio(100)[: 40 * 480]).abs().max() > 0.01


@settings(max_examples=5)
@given(st.lists(st.integers(0, 110), max_size=6))
async def test_cosyvoice3_vocoder_takes_any_mapping_and_any_chunking(cosy, cuts):
    voice, codes = (await voice_of(cosy))[1], np.arange(110) * 37
    assert set(voice.bulk) == {"prompt", "speaker", "mel"}
    plain = MappingProxyType({"kept": True, "bulk": MappingProxyType(dict(voice.bulk))})
    pieces = [{"codes": piece, "ends": False} for piece in np.split(codes, sorted(cuts))]
    pieces[-1]["ends"] = True
    np.testing.assert_array_equal(
        joined(await run(cosy, "vocoder", [plain, *pieces])),
        joined(await run(cosy, "vocoder", [voice, {"codes": codes, "ends": True}])),
    )


@pytest.mark.parametrize("handoff", ["cosy", "whole"])
async def test_cosyvoice3_names_missing_conditioning(request, handoff):
    pipeline = request.getfixturevalue(handoff)
    with pytest.raises(MissingConditioning, match="no voice"):
        await collect(pipeline.speak(Job(), stream_of([{"text": TEXT}]), Voice("none")))
    partial = {"kept": True, "bulk": {"prompt": np.zeros(1, int)}}
    with pytest.raises(MissingConditioning, match="lacks speaker, mel"):
        await run(pipeline, "vocoder", [partial])
    with pytest.raises(MissingConditioning):
        await run(pipeline, "vocoder", [{"codes": np.arange(9), "ends": True}])


async def test_cosyvoice3_computes_a_clips_features_once(cosy, monkeypatch):
    clips, real = [], VoiceFeatureExtractor.of
    monkeypatch.setattr(
        VoiceFeatureExtractor, "of", lambda self, clip: clips.append(clip) or real(self, clip)
    )
    fresh = BORIS[:-2] + b"ab"
    await asyncio.gather(*(voice_of(cosy, bytes(bytearray(fresh))) for _ in range(3)))
    assert clips == [fresh]


@pytest.mark.parametrize(("room", "computed"), [(2, b"abcb"), (0, b"abacab")])
async def test_voice_features_are_cached_by_size_and_a_larger_voice_is_still_served(
    monkeypatch, room, computed
):
    voice, clips = FlowVoice.for_warm_up(4), []
    size = sum(array.nbytes for array in voice.values())
    monkeypatch.setattr(features, "KEPT_BYTES", room * size + 1)
    encoder = features.VoiceEncoder(
        lambda clip: clips.append(clip) or [VocoderVoice(to="vocoder", bulk=voice)],
        Runtime("encoder", 1),
    )
    inputs = stream_of(Payload(clip=letter.encode()) for letter in "abacab")
    chunks = await collect(encoder.run(Call(Payload(task="speak"), inputs)))
    assert [(type(chunk), chunk.offset) for chunk in chunks] == [(VocoderVoice, 0)] * 6
    assert b"".join(clips[1:]) == computed  # after the warm-up's


@pytest.mark.parametrize("live", [False, pytest.param(True, marks=pytest.mark.extended)])
async def test_cosyvoice3_resumes_from_any_chunk(cosy, monkeypatch, live):
    monkeypatch.setattr(talker, "SEGMENT", 30)
    text = f"{TEXT} {TEXT} Bye."
    expected = await chunks_of(cosy, text, live=live)
    assert len(expected) >= 5
    for stage in ("encoder", "talker", "vocoder"):
        for lifetimes in [[1]] if stage == "encoder" else [[0, 1, 1], [3, 1]]:
            mortal = Mortal(cosy.stages[stage], lifetimes)
            audio = await say(Pipeline(cosy.specs, {**cosy.stages, stage: mortal}), text, live=live)
            np.testing.assert_array_equal(audio, joined(expected))
            assert not mortal.lifetimes
    await settle()
    assert [stage.host.health()["calls"] for stage in cosy.stages.values()] == [0, 0, 0]


def test_cosyvoice3_runs_no_code_from_its_files(tiny_cosy, tmp_path):
    folder, proof = shutil.copytree(tiny_cosy, tmp_path / "model"), tmp_path / "ran"
    with (folder / "cosyvoice3.yaml").open("a") as recipe:
        recipe.write(f"extra: !apply:builtins.open ['{proof}', w]\n")
    torch.save({"weight": Bomb(proof)}, folder / "flow.pt")
    with pytest.raises(ConfigError, match=r"flow\.pt is damaged, or holds more than weights"):
        load_pipeline(Args(tts=str(folder)))
    with (folder / "cosyvoice3.yaml").open("a") as recipe:
        recipe.write(f"more: !!python/object/apply:builtins.open ['{proof}', w]\n")
    with pytest.raises(ConfigError, match=r"cannot read cosyvoice3\.yaml"):
        load_pipeline(Args(tts=str(folder)))
    assert not proof.exists()


@pytest.mark.parametrize(
    ("file", "change", "problem"),
    [
        ("llm.pt", {"llm_decoder.weight": None}, "lacks the tensor llm_decoder.weight"),
        ("flow.pt", {"extra.weight": torch.ones(1)}, "has no place for: extra.weight"),
        ("hift.pt", {"generator.conv_pre.bias": torch.ones(3)}, r"conv_pre.bias is \[3\]"),
    ],
)
def test_cosyvoice3_loads_strictly(tiny_cosy, tmp_path, file, change, problem):
    folder = shutil.copytree(tiny_cosy, tmp_path / "model")
    tensors = torch.load(folder / file) | change
    torch.save({name: t for name, t in tensors.items() if t is not None}, folder / file)
    with pytest.raises(ConfigError, match=problem):
        load_pipeline(Args(tts=str(folder)))
