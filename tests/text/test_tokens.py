import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from omni_ray.checkpoint import Checkpoint
from omni_ray.text import tokens as tokenising
from omni_ray.text.tokens import SafeTokenizer
from tests.support import LLM

pieces = ["<|im_end|>", "<|im_", "end|>", "<", "|", "<|endoftext|>", "<think>", "\U000f0000", "a "]


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = Tokenizer.from_file(str(Checkpoint.locate(LLM).path("tokenizer.json")))
    tokenizer.add_tokens(["<think>"])  # a control token that is not marked as special
    return tokenizer


@pytest.fixture(scope="module", params=[False, True], ids=["whole", "cached"])
def safe(tokenizer, request):
    return SafeTokenizer(tokenizer, request.param)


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


def test_a_later_turn_tokenises_only_its_new_messages(tokenizer, monkeypatch):
    safe, encode, sizes = SafeTokenizer(tokenizer, caches=True), tokenising._encode, []
    monkeypatch.setattr(tokenising, "_encode", lambda *a: sizes.append(len(a[1])) or encode(*a))

    def chat(turns):
        return "".join(f"<|im_start|>user\n{turn}<|im_end|>\n" for turn in turns)

    turns, costs = [], []
    for number in range(100):
        turns.append(f"This is turn {number:02}.")
        sizes.clear()
        tokens = safe.templated(chat, turns)
        costs.append(sum(sizes))
    assert tokens == tokenizer.encode(chat(turns)).ids
    assert costs[99] == costs[9] < 50


@pytest.mark.parametrize("prepends", ["first", "always", "normalizer"])
@given(st.lists(st.sampled_from(["<a>", "<l>", "<r>", "<n>", "<w>", "<i>", "x", " ", "x<i>x"])))
def test_cutting_a_prompt_into_pieces_changes_no_token(prepends, parts):
    """SentencePiece's kind of tokenizer treats a text's start, and spaces near a tag, apart."""
    letters = "▁x<>alrnwi"
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    if prepends == "normalizer":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=prepends)
    flags = {"<l>": "lstrip", "<r>": "rstrip", "<n>": "normalized", "<w>": "single_word"}
    added = [AddedToken(tag, **{"normalized": False, flag: True}) for tag, flag in flags.items()]
    tokenizer.add_tokens(added + [AddedToken(t, normalized=False) for t in ("<a>", "<i>", "x<i>x")])
    text = "".join(parts)
    cached = SafeTokenizer(tokenizer, caches=True)
    assert cached.templated(lambda _: text, {}) == tokenizer.encode(text).ids
