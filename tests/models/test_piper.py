import json

import numpy as np
import onnx
import piper
import pytest
from onnx import helper, numpy_helper

from benchmarks.precision import spectral_distance
from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.messages import TalkerOptions, TextInput
from omni_ray.models.common.clause_talker import ClauseTalkerResume
from omni_ray.models.piper.messages import LatentChunk
from omni_ray.payload import Payload
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Call
from tests.scripted import Mortal, collect, part
from tests.support import SENTENCES, TTS, VOICES

FILES = {
    "en_US-ljspeech-medium": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "en_GB-cori-high": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
TEXT = (
    "The quick brown fox jumps over the lazy dog while seven tall ships sail slowly out to sea "
    "past the old lighthouse."
)


def paths(voice):
    return [Checkpoint.locate(TTS).path(FILES[voice] + suffix) for suffix in ("", ".json")]


def noiseless(model, **options):
    exact = {"noise_scale": 0, "noise_w": 0, "precision": "float32"}
    return load_pipeline(Args(tts={"model": model, **exact, **options}))


def whole_graph(files, speaker=None):
    settings = piper.SynthesisConfig(speaker, noise_scale=0, noise_w_scale=0, normalize_audio=False)
    (sentence,) = piper.PiperVoice.load(*files).synthesize(TEXT, settings)
    return sentence.audio_float_array


async def speak(pipeline, text=TEXT, voice=VOICES[0], seed=1):
    parts = stream_of(
        TextInput(text=piece) for piece in ([text] if isinstance(text, str) else text)
    )
    return await collect(pipeline.speak(Job(seed=seed), parts, Voice(voice)))


def joined(chunks):
    return np.concatenate([chunk.audio for chunk in chunks])


@pytest.mark.parametrize(
    "voice", ["en_US-ljspeech-medium", pytest.param("en_GB-cori-high", marks=pytest.mark.extended)]
)
async def test_split_and_chunked_equals_the_whole_graph(voice):
    chunks = await speak(noiseless(TTS, voice=voice), voice=voice)
    whole = whole_graph(paths(voice))
    assert len(chunks) > 3
    assert np.abs(whole).max() > 0.1
    np.testing.assert_allclose(joined(chunks), whole, atol=1e-4)


@pytest.mark.parametrize("voice", VOICES)
async def test_the_int8_flow_is_within_its_stated_distance_of_float32(pipeline, voice):
    exact = load_pipeline(Args(tts={"model": TTS, "voice": voice, "precision": "float32"}))
    reference, rounded = [joined(await speak(it, voice=voice)) for it in (exact, pipeline)]
    assert 0 < spectral_distance(reference, rounded) < 2.5


async def test_chunks_are_deltas_that_start_small_and_grow(pipeline):
    chunks = await speak(pipeline)
    sizes = [len(chunk.audio) for chunk in chunks]
    assert sizes[0] < 0.25 * chunks[0].sample_rate
    assert 4 * sizes[0] < sizes[1] < sizes[2] / 3
    assert [chunk.offset for chunk in chunks] == np.cumsum([0, *sizes[:-1]]).tolist()


async def test_audio_follows_from_the_seed_however_the_text_arrives(pipeline):
    text = " ".join(SENTENCES[:2])
    whole = joined(await speak(pipeline, text))
    assert np.array_equal(joined(await speak(pipeline, list(text))), whole)
    assert not np.array_equal(joined(await speak(pipeline, text, seed=2)), whole)


async def test_both_stages_resume_to_the_sample(pipeline):
    text = " ".join(SENTENCES[:4])
    stages = {name: Mortal(pipeline.stages[name], [1, 2]) for name in ("talker", "vocoder")}
    resumed = await speak(Pipeline(pipeline.specs, stages), text)
    assert np.array_equal(joined(resumed), joined(await speak(pipeline, text)))
    assert not any(stage.lifetimes for stage in stages.values())


async def test_the_talker_sends_a_latent_for_each_clause_with_words(pipeline):
    request = Payload(TalkerOptions(voice=VOICES[0]), task="speak", seed=1, turn=0)
    call = Call(request, stream_of([TextInput(text="Hello.\n🎉\nGoodbye.")]))
    first, second = map(LatentChunk.of, await collect(part(pipeline, "talker").run(call)))
    assert set(first) == {"offset", "bulk", "resume"}
    assert first.offset == 0 and second.offset > first.bulk.latent.shape[1]  # after a pause
    resume = ClauseTalkerResume.of(second.resume)
    assert resume.clauses_done == 2
    assert resume.frames_done == second.offset + second.bulk.latent.shape[1]


async def test_a_voice_with_several_speakers(tmp_path):
    """No such voice is in the test set, so this grafts a speaker table on as VITS does."""
    graph, config = paths(VOICES[0])
    model = onnx.load(graph)
    nodes = model.graph.node
    for tensor in model.graph.initializer:  # an export without speakers reuses the name
        tensor.name = tensor.name.replace("sid", "renamed")
    for node in nodes:
        node.input[:] = ["renamed" if name == "sid" else name for name in node.input]
    index = next(n for n, node in enumerate(nodes) if node.name == "/dec/conv_pre/Conv")
    joins, nodes[index].output[0] = nodes[index].output[0], "unconditioned"
    nodes.insert(index + 1, helper.make_node("Add", ["unconditioned", "speaker"], [joins]))
    nodes.insert(0, helper.make_node("Gather", ["table", "sid"], ["speaker"]))
    table = np.array([0, 0.5], np.float32).reshape(2, 1, 1)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    model.graph.input.append(helper.make_tensor_value_info("sid", onnx.TensorProto.INT64, [1]))
    onnx.save(model, tmp_path / "duo.onnx")
    speakers = {"num_speakers": 2, "speaker_id_map": {"ann": 0, "bo": 1}}
    (tmp_path / "duo.onnx.json").write_text(json.dumps(json.loads(config.read_text()) | speakers))

    pipeline = noiseless(str(tmp_path))
    assert pipeline.spec("speak").voices == ("duo", "duo:ann", "duo:bo")
    ann, bo = [joined(await speak(pipeline, voice=voice)) for voice in ("duo", "duo:bo")]
    np.testing.assert_allclose(bo, whole_graph([tmp_path / "duo.onnx"], 1), atol=1e-4)
    assert np.abs(ann - bo).max() > 0.01


@pytest.mark.parametrize("damage", ["a tensor", "its end"])
def test_a_damaged_voice_is_fatal(tmp_path, damage):
    graph, config = paths(VOICES[0])
    model = onnx.load(graph)
    names = [tensor.name for tensor in model.graph.initializer]
    del model.graph.initializer[names.index("dec.conv_post.weight")]
    data = model.SerializeToString() if damage == "a tensor" else graph.read_bytes()[:100_000]
    (tmp_path / "v.onnx").write_bytes(data)
    (tmp_path / "v.onnx.json").symlink_to(config)
    with pytest.raises(ConfigError, match=r"cannot load .*(dec.conv_post.weight|DecodeError)"):
        noiseless(str(tmp_path))
