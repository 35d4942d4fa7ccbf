import ctranslate2
import pytest
import soxr
import torch
from ctranslate2.converters import TransformersConverter
from safetensors.numpy import load_file, save_file
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperTokenizer

from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.media.mel import log_mel
from omni_ray.messages import AudioInput
from omni_ray.pipeline import Job, Pipeline
from omni_ray.runtime.streams import stream_of
from tests.scripted import Mortal, collect
from tests.support import ASR, SENTENCES, linked_copy, samples, wer, words

END_OF_TEXT = 50_257
TINY = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def clips(api):
    return [soxr.resample(*samples(api.say(text)), 16_000) for text in SENTENCES[:4]]


def features(clip):
    return WhisperFeatureExtractor()(clip, sampling_rate=16_000).input_features.astype("f4")


async def transcribe(pipeline, clips, **options):
    windows = stream_of(AudioInput(audio=clip, sample_rate=16_000) for clip in clips)
    return await collect(pipeline.transcribe(Job(), windows, options))


async def test_split_equals_unsplit_in_int8(pipeline, clips, tmp_path):
    linked_copy(ASR, tmp_path)
    converted = TransformersConverter(str(tmp_path)).convert(tmp_path / "ct2", quantization="int8")
    whole = ctranslate2.models.Whisper(str(converted), compute_type="int8")
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    chunks = await transcribe(pipeline, clips, language="en")
    for clip, chunk, text in zip(clips, chunks, SENTENCES, strict=False):
        mel = ctranslate2.StorageView.from_array(log_mel(clip, 80, 480_000)[None])
        tokens = whole.generate(mel, [start], beam_size=1)[0].sequences_ids[0]
        assert list(chunk.tokens) == [token for token in tokens if token < END_OF_TEXT]
        assert wer(text, chunk.text) < 0.3


@pytest.mark.extended
async def test_another_size_under_any_name_equals_transformers_in_float32(clips, tmp_path):
    linked_copy(TINY, tmp_path, without=["tokenizer.json"])
    pipeline = load_pipeline(
        Args(asr={"model": str(tmp_path), "precision": "float32", "padding": "full"})
    )
    model = WhisperForConditionalGeneration.from_pretrained(tmp_path)
    tokenizer = WhisperTokenizer.from_pretrained(tmp_path)
    for clip, chunk in zip(clips, await transcribe(pipeline, clips), strict=True):
        tokens = model.generate(
            torch.from_numpy(features(clip)),
            language="en",
            force_unique_generate_call=True,
        )
        assert list(chunk.tokens) == [t for t in tokens[0].tolist() if t < END_OF_TEXT]
        assert chunk.text == tokenizer.decode(chunk.tokens)
        assert chunk.language == "en"


async def test_both_stages_resume_by_window(pipeline, clips):
    stages = {name: Mortal(pipeline.stages[name], [1, 1]) for name in ("encoder", "thinker")}
    chunks = await transcribe(Pipeline(pipeline.specs, stages), clips)
    assert [c.text for c in chunks] == [c.text for c in await transcribe(pipeline, clips)]


async def test_a_loop_is_caught(pipeline, api):
    stutter = soxr.resample(*samples(api.say("no no no no no no no no")), 16_000)
    (chunk,) = await transcribe(pipeline, [stutter], language="en", prompt="no " * 100)
    assert 0 < len(words(chunk.text)) < 16


@pytest.mark.parametrize("half", ["encoder", "decoder"])
def test_a_missing_tensor_is_fatal(tmp_path, half):
    checkpoint = linked_copy(TINY, tmp_path, without=["model.safetensors"])
    tensors = load_file(checkpoint.path("model.safetensors"))
    del tensors[name := f"model.{half}.layers.2.fc1.bias"]
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(ConfigError, match=f"lacks the tensor {name}"):
        load_pipeline(Args(asr=str(tmp_path)))


async def test_each_token_has_its_bytes_and_its_log_probability(pipeline, clips):
    for language in ("en", "ja"):  # a Japanese character may take several tokens
        (chunk,) = await transcribe(pipeline, clips[:1], language=language, logprobs=True)
        assert len(chunk.logprobs) == len(chunk.tokens) > 0
        assert b"".join(each.token for each in chunk.logprobs).decode() == chunk.text
        mean = sum(each.logprob for each in chunk.logprobs) / len(chunk.tokens)
        assert mean == pytest.approx(chunk.logprob, abs=0.2)
