"""Kokoro with its real weights. A second of audio takes most of a second, so texts are short."""

import asyncio
from itertools import pairwise

import numpy as np
import onnx
import pytest

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Args, WatermarkConfig
from omni_ray.errors import InvalidRequest
from omni_ray.in_process import load_pipeline
from omni_ray.messages import TalkerOptions, TextInput
from omni_ray.models import open_models
from omni_ray.models.common.onnx_convolutions import BlockedConvolutions
from omni_ray.models.kokoro.g2p import g2p_for
from omni_ray.models.kokoro.graph import CURVES, KokoroGraph
from omni_ray.models.kokoro.messages import FRAME, FRAME_SECONDS, SAMPLE_RATE, ProsodyChunk
from omni_ray.payload import Payload
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.onnx_session import open_session
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Call, Runtime
from omni_ray.watermark import Watermark
from tests.kokoro import kokoro_folder
from tests.scripted import Mortal, collect, part
from tests.support import THREADS, samples, serving, sound_file, wer

pytestmark = pytest.mark.heavy
TEXT = "Sure, I found your order and it should arrive on Thursday just before noon."


@pytest.fixture(scope="module")
def kokoro():
    return load_pipeline(Args(tts=str(kokoro_folder())))


@pytest.fixture(scope="module")
def spoken(kokoro):
    """`TEXT`'s chunks: a short clause, and then one of two windows."""
    return asyncio.run(speak(kokoro, TEXT))


async def speak(pipeline, text, voice="af_heart"):
    inputs = stream_of([TextInput(text=text)])
    return await collect(pipeline.speak(Job(seed=1), inputs, Voice(voice, words=True)))


async def talk(pipeline, pieces, **options):
    """The talker alone, which is quick."""
    options = TalkerOptions(**{"voice": "af_heart", "words": True, **options})
    inputs = stream_of(TextInput(text=piece) for piece in pieces)
    call = Call(Payload(options, task="speak", seed=1, turn=0), inputs)
    return list(map(ProsodyChunk.of, await collect(part(pipeline, "talker").run(call))))


async def vocode(vocoder, chunks):
    call = Call(Payload(task="speak", seed=1, turn=0), stream_of(chunks))
    return joined(await collect(vocoder.run(call)))


def joined(chunks):
    return np.concatenate([chunk.audio for chunk in chunks])


def styles(voice):
    return np.fromfile(kokoro_folder() / f"voices/{voice}.bin", "f4").reshape(-1, 1, 256)


async def test_split_equals_the_whole_graph(kokoro, monkeypatch):
    """Each stage is compared by itself, since the last bit of the pitch changes the waveform."""
    monkeypatch.setattr("omni_ray.models.kokoro.talker.OPENING", 1000)
    vocabulary = Checkpoint.locate(str(kokoro_folder())).json("tokenizer.json")["model"]["vocab"]
    phonemes = g2p_for("ef_dora")("Buenos días.").text
    inputs = {
        "input_ids": np.array([[0, *map(vocabulary.get, phonemes), 0]]),
        "style": styles("ef_dora")[len(phonemes) - 1],
        "speed": np.ones(1, "f4"),
    }
    model = onnx.load(kokoro_folder() / "onnx/model.onnx")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in CURVES.values())
    (whole,), (pitch,), (energy,) = open_session(model.SerializeToString(), THREADS).run(
        None, inputs
    )
    assert np.abs(whole).max() > 0.1

    (chunk,) = await talk(kokoro, ["Buenos días."], voice="ef_dora")
    np.testing.assert_allclose(chunk.bulk.pitch, pitch, atol=1e-2)
    np.testing.assert_allclose(chunk.bulk.energy, energy, atol=1e-3)
    exact = Payload(chunk, bulk=Payload(chunk.bulk, pitch=pitch))
    np.testing.assert_allclose(await vocode(part(kokoro, "vocoder"), [exact]), whole, atol=1e-4)


def test_each_stage_has_only_its_own_weights_and_no_randomness():
    graph = KokoroGraph(kokoro_folder() / "onnx/model.onnx")
    (model,) = open_models(Args(tts=str(kokoro_folder())))
    stages = {
        "talker": ("/decoder", graph.text, graph.prosody),
        "vocoder": ("/encoder", graph.decoder, lambda: graph.generator(BlockedConvolutions)),
    }
    for stage, (foreign, *parts) in stages.items():
        files = [build() for build in parts]
        nodes = [node for file in files for node in onnx.load_from_string(file).graph.node]
        assert not [node.name for node in nodes if node.name.startswith(foreign)]
        assert not [node.name for node in nodes if node.op_type.startswith("Random")]
        planned = model.memory(Runtime(stage, 1)).weights
        assert sum(map(len, files)) == pytest.approx(planned, rel=0.02)


def test_whisper_hears_the_text_when_its_word_times_say(api, spoken):
    file = sound_file(joined(spoken), SAMPLE_RATE)
    heard = api.hear(file, response_format="verbose_json", timestamp_granularities=["word"])
    assert wer(TEXT, heard.text) == 0
    ours = [word for chunk in spoken for word in chunk.words or ()]
    assert [word.word for word in ours] == TEXT.split()
    errors = [abs(mine.end - its.end) for mine, its in zip(ours, heard.words, strict=True)]
    assert np.median(errors) < 0.1
    assert max(errors) < 0.3


def test_speech_starts_at_once_and_lies_within_its_words(spoken):
    audio = joined(spoken)
    loud = np.flatnonzero(np.abs(audio) > 0.01) / SAMPLE_RATE  # the last "n" fades through 0.03
    assert np.abs(audio[:FRAME]).max() < 0.005
    assert loud[0] < 0.2
    words = [word for chunk in spoken for word in chunk.words or ()]
    assert loud[0] == pytest.approx(words[0].start, abs=0.08)
    assert loud[-1] == pytest.approx(words[-1].end, abs=0.12)


def test_a_long_clause_comes_in_windows(spoken):
    sizes = [len(chunk.audio) for chunk in spoken]
    assert len(sizes) == 3
    assert sizes[0] < 1.2 * SAMPLE_RATE
    assert [chunk.offset for chunk in spoken] == np.cumsum([0, *sizes[:-1]]).tolist()
    assert [chunk.words is None for chunk in spoken] == [False, False, True]


@pytest.mark.extended
async def test_both_stages_resume_to_the_sample(kokoro, spoken):
    """The vocoder dies between clauses, and then within one."""
    lifetimes = {"talker": [1], "vocoder": [1, 1]}
    stages = {name: Mortal(kokoro.stages[name], each) for name, each in lifetimes.items()}
    resumed = await speak(Pipeline(kokoro.specs, stages), TEXT)
    assert np.array_equal(joined(resumed), joined(spoken))
    assert not any(stage.lifetimes for stage in stages.values())


async def test_prosody_does_not_depend_on_how_the_text_arrives(kokoro):
    text = "Hello.\n🎉\nGoodbye."
    whole, letters = await talk(kokoro, [text]), await talk(kokoro, text)
    assert [chunk.offset for chunk in whole] == [chunk.offset for chunk in letters]
    for one, other in zip(whole, letters, strict=True):
        assert np.array_equal(one.bulk.pitch, other.bulk.pitch)


async def test_the_gaps_between_words_grow_from_a_comma_to_a_heading(kokoro):
    chunks = await talk(kokoro, ["Well, go. Stop.\n- tea\n\nSoon\n# Plan"])
    words = [word for chunk in chunks for word in chunk.words]
    gaps = [after.start - word.end for word, after in pairwise(words)]
    assert gaps == sorted(gaps)
    assert gaps == pytest.approx([0.3, 0.55, 0.8, 1, 1.2], abs=0.15)


async def test_a_script_that_the_voice_cannot_read_is_refused_at_the_start_and_then_skipped(kokoro):
    for text in ("你好。", "مرحبا", "Привет", "שלום", "Καλημέρα", "नमस्ते"):
        with pytest.raises(InvalidRequest, match="'af_heart' cannot read the script"):
            await talk(kokoro, [text])
    assert len(await talk(kokoro, ["你好。２０"], live=True)) == 1
    assert len(await talk(kokoro, ["Hi. 你好。"])) == 1


@pytest.mark.parametrize("speed", [0.25, 1.3, 4])
async def test_speed_scales_the_length_and_the_word_times(kokoro, speed):
    (usual,), (paced,) = [await talk(kokoro, ["Good morning."], speed=s) for s in (1, speed)]
    assert paced.bulk.durations[1:].sum() == round(usual.bulk.durations[1:].sum() / speed)
    usual_time, paced_time = (each.words[-1].end - each.words[0].start for each in (usual, paced))
    assert paced_time == pytest.approx(usual_time / speed, abs=FRAME_SECONDS)


async def test_a_mix_is_the_weighted_mean_in_its_first_voices_language(kokoro):
    (mixed,) = await talk(kokoro, ["Hola."], voice="ef_dora(3)+am_onyx")
    row = len("ˈola.") - 1
    expected = 0.75 * styles("ef_dora")[row] + 0.25 * styles("am_onyx")[row]
    np.testing.assert_allclose(mixed.bulk.style, expected, atol=1e-6)
    high, low = [(await talk(kokoro, ["Hola."], voice=v))[0] for v in ("ef_dora", "am_onyx")]
    assert low.bulk.pitch.max() < mixed.bulk.pitch.max() < high.bulk.pitch.max()


async def test_a_clause_past_the_models_limit_loses_no_word(kokoro):
    text = " ".join(["777777"] * 8)
    assert len(g2p_for("af_heart")(text).text) > 510
    _, chunk = await talk(kokoro, [f"So, {text}"])
    assert [word.word for word in chunk.words] == text.split()
    lengths = [word.end - word.start for word in chunk.words]
    assert max(lengths) < 1.5 * min(lengths)
    end = (chunk.offset + chunk.bulk.frames) * FRAME_SECONDS
    assert end - 1 < chunk.words[-1].end < end


def test_a_client_can_ask_for_a_mix(kokoro):
    with serving(kokoro) as server:
        audio, rate = samples(server.say("Sí.", voice="EF_Dora(2)+em_alex"))
    assert rate == SAMPLE_RATE
    assert np.abs(audio).max() > 0.1


async def test_the_watermark_is_added_to_its_audio(kokoro, tiny_seal):
    vocoder, chunks = part(kokoro, "vocoder"), await talk(kokoro, ["Sí."], voice="ef_dora")
    watermark = Watermark(WatermarkConfig(model=str(tiny_seal)))
    marked = await vocode(watermark.around(vocoder, Runtime("vocoder", THREADS)), chunks)
    plain = await vocode(vocoder, chunks)
    assert len(marked) == len(plain)
    assert not np.array_equal(marked, plain)
