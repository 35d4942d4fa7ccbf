"""The cached choice of a tokenizer's class is `AutoTokenizer`'s own."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

from omni_ray.checkpoint import TOKENIZER_FILES, Checkpoint
from omni_ray.weights.tokenizer import load_tokenizer
from tests.support import ASR, LLM


def summary(tokenizer):
    return type(tokenizer), tokenizer.special_tokens_map, tokenizer.backend_tokenizer.to_str()


@pytest.mark.parametrize("name", [ASR, LLM])
def test_it_equals_auto_tokenizer(name):
    checkpoint = Checkpoint.locate(name)
    expected = AutoTokenizer.from_pretrained(checkpoint.gather(TOKENIZER_FILES))
    assert summary(load_tokenizer(checkpoint)) == summary(expected)


def test_an_edited_folder_gets_its_new_class(tmp_path):
    source, folder = Checkpoint.locate(LLM), str(tmp_path)
    shutil.copy(source.path("tokenizer.json"), folder)
    (tmp_path / "config.json").write_text("{}")
    for kind in ("GPT2Tokenizer", "Qwen2Tokenizer"):
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind}))
        assert type(load_tokenizer(Checkpoint.locate(folder))).__name__ == kind
