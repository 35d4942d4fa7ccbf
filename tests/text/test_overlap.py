"""Joining transcripts of overlapping audio."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.text.overlap import covered, matching_end, units


@given(st.text(st.sampled_from("ab 1,.-。'%我ก้ि\n") | st.characters()))
def test_units_add_up_to_the_text(text):
    assert "".join(units(text)) == text


@pytest.mark.parametrize(
    ("known", "text", "rest"),
    [
        ("I scream for", "Ice cream, for you.", " you."),
        ("call 555", "Call 555-0123.", "-0123."),
        ("up 25%", "Up 25% today", " today"),
        ("the cat", "The dog ran.", " ran."),
        ("我们明天", "我們明天早上去。", "早上去。"),
        ("मैं घर", "मैं घर जाता हूँ।", " जाता हूँ।"),
        ("สวัสดี", "สวัสดีครับ", "ครับ"),
        ("", "Hello.", "Hello."),
    ],
)
def test_a_transcript_goes_on_from_the_known_words(known, text, rest):
    heard = units(text)
    assert "".join(heard[covered(units(known), heard) :]) == rest


@pytest.mark.parametrize(
    ("text", "longer", "end"),
    [
        ("As not.", "My fellow Americans, ask not", "ask not"),
        ("0123", "It is 555-0123.", "0123."),
        ("Donde esta", "Hola. ¿Dónde está?", "¿Dónde está?"),
        ("早上去", "我们明天，早上去。", "早上去。"),
    ],
)
def test_the_end_of_a_transcript_is_found_in_a_longer_one(text, longer, end):
    assert matching_end(text, units(longer)) == end
