import re

import pytest
from transformers.models.whisper.tokenization_whisper import LANGUAGES as WHISPER

from omni_ray.api.inputs.languages import language_code
from omni_ray.errors import InvalidRequest
from omni_ray.models.qwen3_asr.layout import LANGUAGES as QWEN3_ASR
from omni_ray.models.qwen3_omni import LANGUAGES as QWEN3_OMNI

MODELS = {
    "whisper-large-v3": WHISPER,
    "whisper": dict(list(WHISPER.items())[:99]),
    "whisper.en": {"en": "english"},
    "qwen3-asr": QWEN3_ASR,
    "qwen3-omni": QWEN3_OMNI,
    "minicpm-o": {"en": "english", "zh": "chinese"},
}
RELEASED_SYNONYMS = [
    {"he", "iw"},
    {"id", "in"},
    {"jv", "jw"},
    {"no", "nb"},
    {"tl", "fil", "filipino"},
    {"zh", "cmn", "mandarin"},
    {"my", "burmese"},
    {"nl", "flemish"},
    {"es", "castilian"},
    {"fa", "farsi"},
]


def released_code(written, known):
    """What commit b299fd4 gave, or None where it refused."""
    name = written.strip().lower()
    base = re.split(r"[-_]", name)[0]
    group = next((group for group in RELEASED_SYNONYMS if base in group), {base})
    matches = (code for code, english in known.items() if code in group or name == english.lower())
    return next(matches, None)


def code_or_none(written, known):
    try:
        return language_code(written, known, "language")
    except InvalidRequest:
        return None


@pytest.mark.parametrize("model", MODELS)
def test_every_code_name_and_synonym_means_what_it_did_in_the_release(model):
    known = MODELS[model]
    names = {name for table in MODELS.values() for pair in table.items() for name in pair}
    for name in names.union(*RELEASED_SYNONYMS):
        for suffix in ("", " ", "-US", "_gb", "-Hant-TW", "-yue", "-", "-no such region"):
            for written in (name + suffix, name.upper() + suffix):
                # "lao" is also a three-letter code, so unlike other names it may have a region.
                expected = released_code(name if name == "lao" else written, known)
                assert code_or_none(written, known) == expected, written


@pytest.mark.parametrize(("written", "code"), [("eng", "en"), ("deu-CH", "de"), ("nob", "no")])
def test_three_letter_codes(written, code):
    assert language_code(written, WHISPER, "language") == code


@pytest.mark.parametrize("written", ["und", "x-en", "-en", "*", "é", "12", "klingon"])
def test_what_is_no_language_is_refused(written):
    assert code_or_none(written, WHISPER) is None
