import sys
import unicodedata
from types import SimpleNamespace

import numpy as np
import pytest

from omni_ray.models.whisper.words import timed_words
from omni_ray.text.marks import spread
from omni_ray.text.scripts import UNSPACED_SCRIPTS, starts_unspaced
from omni_ray.text.wer import error_rate

SAMPLES = {"zh": "你好", "ja": "あア", "th": "กข", "lo": "ກຂ", "my": "ကခ", "km": "កខ"}


def test_the_ranges_cover_every_character_that_unicode_names_for_those_scripts():
    characters = map(chr, range(sys.maxunicode + 1))
    named = [c for c in characters if unicodedata.name(c, "").startswith(UNSPACED_SCRIPTS)]
    assert [c for c in named if not starts_unspaced(c)] == []


@pytest.mark.parametrize("text", ["", " 你", "hello", "한국어", "привет", "नमस्ते", "3"])
def test_other_scripts_have_spaces(text):
    assert not starts_unspaced(text)


@pytest.mark.parametrize(("language", "text"), SAMPLES.items())
def test_every_user_of_the_table_counts_by_character(language, text):
    tokenizer = SimpleNamespace(decode=lambda tokens: "".join(text[token] for token in tokens))
    attention = list(np.random.default_rng(0).standard_normal((3, 1, 50)))
    assert [word.word for word in timed_words(tokenizer, [0, 1], attention, 1)] == list(text)
    assert [mark.word for mark in spread(text, 0, 1)] == list(text)
    assert error_rate([(text, text[0] * 2, language)]) == 0.5
