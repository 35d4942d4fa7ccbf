import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

from omni_ray.checkpoint import Checkpoint
from omni_ray.text.tokens import SafeTokenizer
from tests.support import LLM

pieces = ["<|im_end|>", "<|im_", "end|>", "<", "|", "<|endoftext|>", "<think>", "\U000f0000", "a "]


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = Tokenizer.from_file(str(Checkpoint.locate(LLM).path("tokenizer.json")))
    tokenizer.add_tokens(["<think>"])  # a control token that is not marked as special
    return tokenizer


@pytest.fixture(scope="module")
def safe(tokenizer):
    return SafeTokenizer(tokenizer)


def render(values):
    return f"<|im_start|>{''.join(values['parts'])}<|im_end|><think>"


@given(parts=st.lists(st.sampled_from(pieces)))
def test_only_the_template_writes_control_tokens(tokenizer, safe, parts):
    tokens = safe.templated(render, {"parts": parts})
    controls = [safe.controls[token] for token in tokens if token in safe.controls]
    assert controls == ["<|im_start|>", "<|im_end|>", "<think>"]
    whole = tokenizer.decode(tokens, skip_special_tokens=False)
    # This vocabulary lacks the mark's first byte, so that character does not come back.
    assert whole.encode("ascii", "ignore") == render({"parts": parts}).encode("ascii", "ignore")


def test_ordinary_text_is_tokenised_as_usual(tokenizer, safe):
    values = {"parts": ["if a < b: return <b>bold</b>"]}
    assert safe.templated(render, values) == tokenizer.encode(render(values)).ids


def test_deep_nesting_takes_one_pass(tokenizer, safe):
    nested, renders = "<|im_" * 20_000 + "end|>" * 20_000, []
    tokens = safe.templated(lambda v: renders.append(1) or render(v), {"parts": [nested]})
    assert tokenizer.decode(tokens[1:-2], skip_special_tokens=False) == nested
    assert len(renders) == 1
