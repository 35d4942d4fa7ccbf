import random

import pytest

from omni_ray.api.speech_stream.splitter import SentenceSplitter

TEXT = "Well, Dr. Lee paid $4.50 on March 4, 2027. Did she?\n\n你好。 Yes"
PARTS = ["Hi", "Dr.", "4.5", ",", ".", "?", "。", " ", " ", "\n", '"', "word " * 20]


def split(pieces, at_clauses=False):
    splitter = SentenceSplitter(at_clauses)
    return [each for piece in pieces for each in splitter.feed(piece)] + splitter.finish()


def test_a_title_a_price_and_a_date_stay_whole():
    rest = ["Did she?", "你好。", "Yes"]
    assert split([TEXT]) == ["Well, Dr. Lee paid $4.50 on March 4, 2027.", *rest]
    assert split([TEXT], True) == ["Well,", "Dr. Lee paid $4.50 on March 4, 2027.", *rest]


@pytest.mark.parametrize("at_clauses", [False, True])
def test_no_text_is_lost_and_the_cuts_do_not_depend_on_how_it_arrives(at_clauses):
    rng = random.Random(0)
    for _ in range(40):
        text = "".join(rng.choices(PARTS, k=20))
        sentences = split([text], at_clauses)
        assert split(text, at_clauses) == sentences and all(sentences)
        assert "".join("".join(sentences).split()) == "".join(text.split())
