"""The model's side of a duplex conversation. tests/api/realtime has the client's."""

import asyncio
import gc
import math
from contextlib import aclosing

import numpy as np
import pytest
import torch
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from omni_ray.engines.torch.growing_cache import SequenceKVCache
from omni_ray.engines.torch.incremental import DecodeContext
from omni_ray.errors import ContextTooLong
from omni_ray.messages import AudioChunk
from omni_ray.models.minicpm_o import duplex
from omni_ray.models.minicpm_o.audio_encoder import AudioStreamState
from omni_ray.models.minicpm_o.vocoder import _UtteranceState
from omni_ray.pipeline import Job, Pipeline
from omni_ray.runtime.streams import stream_of
from tests.models.test_minicpm_o import VOICE, text_and_audio, text_of
from tests.sampled import intercept
from tests.scripted import Mortal, collect, joined, part, settle
from tests.support import until
from tests.tiny.requests import frames, sound


def units(count, besides=None):
    """Loud, quiet and silent by turns, so that the mel's floor moves."""
    gains = [(1, 0.001, 0.1, 0, 0.01)[n % 5] / (1 + n // 8) ** 3 for n in range(count)]
    audio = [gain * sound(16_000 + n)[:16_000] for n, gain in enumerate(gains)]
    return [
        {"audio": second, "sample_rate": 16_000, **(besides or {}).get(n, {})}
        for n, second in enumerate(audio)
    ]


async def converse(pipeline, inputs, voice=VOICE, seed=1, **options):
    chunks = await collect(pipeline.converse(Job(seed=seed), stream_of(inputs), options, voice))
    return text_and_audio(chunks)


def script(pipeline, monkeypatch, *lines):
    """Force each unit's tokens to a line's. Returns what was really sampled, and the logits."""
    tokenizer = part(pipeline, "thinker")._prompts.tokenizer
    return force(pipeline, monkeypatch, tokenizer.encode("".join(lines)).ids)


def force(pipeline, monkeypatch, tokens):
    thinker, tokens, seen = part(pipeline, "thinker"), iter(tokens), []

    def is_free(decoder, choice):
        return decoder is thinker._llm.decoder and choice is not thinker._duplex._best_terminator

    intercept(monkeypatch, lambda it: seen.append((it.token, it.logits)) or next(tokens), is_free)
    return seen


@torch.inference_mode()
def test_minicpm_o_streamed_encoding_equals_whole_encoding_under_the_same_mask(mini):
    whisper, audio = part(mini, "encoder")._audio, [unit["audio"] for unit in units(31)]
    stream, mels = AudioStreamState(), AudioStreamState()
    streamed = torch.cat([whisper.second(stream, second) for second in audio])
    windows = [mels.mel(second, 80) for second in audio]
    states = torch.cat([whisper.states(window)[-51:-1] for window in windows])
    assert isinstance(whisper.apm, WhisperEncoder) and whisper.period == 29
    for part_of, rows in zip(states.split(29 * 50), streamed.split(29 * 10), strict=True):
        seconds = torch.arange(len(part_of)) // 50
        mask = torch.where(seconds <= seconds[:, None], 0, -math.inf)[None, None]
        x = (part_of + whisper.apm.embed_positions.weight[: len(part_of)])[None]
        for layer in whisper.apm.layers:  # transformers' own attention
            x = layer(x, mask)
        whole = whisper.audio_projection_layer(whisper.apm.layer_norm(x[0]))
        torch.testing.assert_close(rows, whole.view(-1, 5, 128).mean(1), atol=1e-5, rtol=0)
        torch.testing.assert_close(
            rows, whisper.rows(part_of, SequenceKVCache()), atol=1e-5, rtol=0
        )
    # While the floor is fixed, the seconds' frames and convolutions are also those of one clip.
    clip = np.concatenate([windows[0][:, :100], *(w[:, 2:102] for w in windows[1:4])], axis=1)
    torch.testing.assert_close(whisper.states(clip)[:190], states[:190], atol=1e-5, rtol=0)


async def test_minicpm_o_follows_its_scripted_decisions(mini, monkeypatch):
    script(
        mini,
        monkeypatch,
        "<|listen|>",
        "<|chunk_eos|>",  # outside a turn, this says nothing
        "<|speak|><|chunk_eos|>",
        "<|speak|>No, <|chunk_tts_eos|>",
        "<|listen|>No, <|chunk_eos|>",  # in a turn, it cannot listen
        "<|chunk_eos|>",
        "<|speak|>" + "a" * 17 + "éb",  # the last slot ends the unit, within a character
    )
    reply, audio = await converse(mini, units(7))
    assert [(c.text, c.reply, c.segment, c.ends) for c in reply] == [
        ("", None, None, False),
        ("", None, None, False),
        ("", 0, 2, False),
        ("No, ", 0, 3, False),
        ("No, ", 0, 4, False),
        ("", 0, 4, False),
        ("a" * 17, 0, 6, False),
    ]
    assert [(c.unit, c.sample_rate) for c in audio] == [(n, 24_000) for n in range(2, 7)]
    assert [len(chunk.audio) for chunk in audio[1:]] == [24_000] * 4


async def test_minicpm_o_joins_a_character_across_units_and_ends_its_turn(mini, monkeypatch):
    tokenizer = part(mini, "thinker")._prompts.tokenizer
    lead, rest = tokenizer.encode("é").ids
    speak, pause, end, listen = tokenizer.encode("<|speak|><|chunk_eos|><|turn_eos|><|listen|>").ids
    force(
        mini, monkeypatch, [speak, lead, pause, speak, rest, end, listen, speak, 70, pause, listen]
    )
    reply, audio = await converse(mini, units(6, {4: {"hush": True}}))
    assert [(c.text, c.reply, c.ends) for c in reply] == [
        ("", 0, False),
        ("é", 0, True),
        ("", None, False),
        ("g", 1, False),
        ("", 1, True),  # hushed
        ("", None, False),
    ]
    assert [chunk.ends for chunk in audio] == [False, True, False, True]


async def test_minicpm_o_prefills_each_unit_once_until_its_window_slides(mini, monkeypatch):
    decoder, read = part(mini, "thinker")._llm.decoder, []
    real = decoder._embed
    monkeypatch.setattr(decoder, "_embed", lambda rows: read.append(len(rows)) or real(rows))
    script(mini, monkeypatch, "<|listen|>" * 40)
    reply, audio = await converse(mini, units(40))
    slides = [chunk.offset for chunk in reply if chunk.consumed is not None]
    assert not audio and slides[0] > 10 and len(slides) >= 3
    assert read[2 : slides[0] + 1] == [13] * (slides[0] - 1)
    assert read.count(13) >= 39 - len(slides) and sum(read) < 40 * 13 + (len(slides) + 1) * 160


def test_minicpm_o_keeps_a_conversations_place_in_the_kv_pool_when_its_window_slides():
    window = duplex._ContextWindow([1, 2], 0)
    before = window.context
    assert window.make_room(10, 8) and window.context is not before
    assert window.context.cache.seniority == before.cache.seniority


async def test_minicpm_o_takes_frames_typed_text_and_instructions(mini, monkeypatch):
    seen = script(mini, monkeypatch, "<|listen|>" * 24)

    async def logits(besides=None, **options):
        seen.clear()
        await converse(mini, units(6, besides), None, **options)
        return np.stack([row for _, row in seen])

    async def changed_units(*arguments, **options):
        gaps = np.abs(await logits(*arguments, **options) - usual).max(axis=1)
        return np.flatnonzero(gaps > 1e-3).tolist()

    usual = await logits()
    for besides in ({"frames": frames(1, 40, 60)}, {"text": "Look!"}):
        assert await changed_units({3: besides}) == [3, 4, 5]
    assert await changed_units(instructions="Be brief.") == [0, 1, 2, 3, 4, 5]
    with pytest.raises(ContextTooLong):
        await logits(instructions="long " * 40)


@pytest.fixture(scope="module")
def undisturbed(mini):
    reply, audio = asyncio.run(converse(mini, units(34)))
    assert len({chunk.reply for chunk in reply}) > 3 and 5 < len(audio) < 34
    return reply, audio


@pytest.mark.parametrize(
    ("stage", "lifetimes"),
    [
        ("encoder", [3, 28, 1]),
        ("thinker", [2, 17, 9]),
        ("talker", [1, 3, 4]),
        ("vocoder", [2, 1, 4]),
    ],
)
async def test_minicpm_o_rebuilds_a_conversation_on_another_replica(
    mini, undisturbed, stage, lifetimes
):
    mortal = Mortal(mini.stages[stage], lifetimes)
    reply, audio = await converse(Pipeline(mini.specs, {**mini.stages, stage: mortal}), units(34))
    assert not mortal.lifetimes
    assert [c.tokens for c in reply] == [c.tokens for c in undisturbed[0]]
    np.testing.assert_array_equal(joined(audio), joined(undisturbed[1]))


async def test_minicpm_o_holds_two_conversations_at_once(mini, undisturbed):
    (first, audio), (second, _) = await asyncio.gather(
        converse(mini, units(34)), converse(mini, units(12)[::-1], seed=2)
    )
    assert text_of(first) == text_of(undisturbed[0]) and text_of(second) not in text_of(first)
    np.testing.assert_array_equal(joined(audio), joined(undisturbed[1]))


async def test_minicpm_o_frees_a_conversation_in_every_stage(mini):
    def alive():
        gc.collect()
        return sum(
            type(item) in (DecodeContext, AudioStreamState, _UtteranceState)
            for item in gc.get_objects()
        )

    async def endless():
        for unit in units(12):
            yield unit
        await asyncio.Event().wait()

    before = alive()
    async with aclosing(mini.converse(Job(seed=1), endless(), {}, VOICE)) as chunks:
        while not isinstance(await anext(chunks), AudioChunk):
            pass
        assert [stage.host.health()["calls"] for stage in mini.stages.values()] == [1] * 4
        assert alive() > before
    await settle()
    assert [stage.host.health()["calls"] for stage in mini.stages.values()] == [0] * 4
    await asyncio.to_thread(until, lambda: alive() <= before, 20)
