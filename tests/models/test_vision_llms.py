"""LLMs named ...ForConditionalGeneration are served as their text model."""

import json

import pytest
import torch
import transformers

from benchmarks.gpu_check.checkpoints.qwen3_omni import TEMPLATE
from benchmarks.gpu_check.checkpoints.tokenizers import TINY_VOCABULARY, write_tokenizer
from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.models import open_models
from omni_ray.models.chat_llm import ChatLLM
from tests.support import serving
from tests.tiny.common import printable, randomise

TEXT = {
    "vocab_size": TINY_VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 1024,
}
VISION = {"hidden_size": 32, "intermediate_size": 32, "patch_size": 16}
SIGLIP = VISION | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
QWEN_VISION = VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 64}
QWEN_TEXT = TEXT | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [4, 2, 2],
        "mrope_interleaved": True,
    },
}
EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
}
GEMMA_TEXT = TEXT | {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
CONFIGS = {
    "gemma3": {"text_config": GEMMA_TEXT, "vision_config": SIGLIP, "mm_tokens_per_image": 4},
    "qwen3_5": {"text_config": QWEN_TEXT, "vision_config": QWEN_VISION},
    "qwen3_5_moe": {"text_config": QWEN_TEXT | EXPERTS, "vision_config": QWEN_VISION},
    "llava": {
        "text_config": TEXT | {"model_type": "llama"},
        "vision_config": SIGLIP | {"model_type": "siglip_vision_model"},
    },
}
QUESTION, TOKENS = "Good morning to you all.", 8


def write_vision_llm(kind, folder):
    """Returns the whole model's greedy answer, from transformers."""
    (tokenizer := write_tokenizer(folder, {})).save_pretrained(folder)
    config = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(CONFIGS[kind])))
    model = randomise(transformers.AutoModelForImageTextToText.from_config(config))
    with torch.no_grad():
        if model.lm_head.weight is model.get_input_embeddings().weight:
            model.lm_head.weight *= 0.02  # or it would only repeat its input
        model.lm_head.weight *= printable(tokenizer)[:, None] + 0.01
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.save_pretrained(folder)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    messages = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(messages, chat_template=TEMPLATE, return_tensors="pt")
    output = model.generate(**prompt, max_new_tokens=TOKENS, do_sample=False)[0, -TOKENS:]
    assert len(set(output.tolist())) > 3
    return tokenizer.decode(output)


def answer_of(pipeline):
    with serving(pipeline) as server:
        return server.ask(QUESTION, temperature=0, max_tokens=TOKENS).choices[0].message.content


@pytest.mark.parametrize(
    ("kind", "engine"), [*((kind, "torch") for kind in CONFIGS), ("llava", "onnx")]
)
def test_the_text_model_equals_transformers_whole_model(tmp_path, kind, engine):
    expected = write_vision_llm(kind, tmp_path)
    options = {"model": str(tmp_path), "precision": "float32", "engine": engine}
    assert answer_of(load_pipeline(Args(llm=options))) == expected


@pytest.mark.parametrize(
    ("kind", "name"),
    [("whisper", "Whisper"), ("t5", "T5"), ("voxtral", "Voxtral"), ("florence2", "Florence2")],
)
def test_speech_and_encoder_decoder_models_are_not_claimed(tmp_path, kind, name):
    config = transformers.AutoConfig.for_model(kind)
    config.architectures = [f"{name}ForConditionalGeneration"]
    config.save_pretrained(tmp_path)
    assert not ChatLLM.recognises(Checkpoint.locate(str(tmp_path)))


def test_our_other_families_are_not_claimed(tiny_omni, tiny_asr):
    for folder in (tiny_omni.folder, *tiny_asr.folders.values()):
        assert not ChatLLM.recognises(Checkpoint.locate(str(folder)))


def test_a_model_with_no_text_model_of_its_own_is_refused_without_its_weights(tmp_path):
    config = transformers.AutoConfig.for_model("qwen3_vl")
    config.architectures = ["Qwen3VLForConditionalGeneration"]
    config.save_pretrained(tmp_path)
    with pytest.raises(ConfigError, match=r"cannot run the text model .* \(qwen3_vl\)"):
        open_models(Args(llm=str(tmp_path)))
