import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.text.marks import WordMark, heard_by_marks, heard_in_proportion, spread
from tests.text.reading import read


def marks_of(text):
    """As a talker gives them, at a word each second."""
    words = [w.written for c in read(text, locale="auto") for w in c.words if w.is_timed]
    return [WordMark(word, number, number + 1) for number, word in enumerate(words)]


@pytest.mark.parametrize(
    ("text", "seconds", "heard"),
    [
        ("No, no, no, no.", 2, "No, no,"),
        ("It's Dr. Lee's turn.", 2.6, "It's Dr. Lee's"),
        ("It's Dr. Lee's turn.", 2.4, "It's Dr."),
        ("**Bold** and 🙂 plain text.", 3, "**Bold** and 🙂 plain"),
        ("See [this](http://a.example/b/c/now) page now please.", 3, None),
        ("So 2 * 3 is six, at all times.", 5, "So 2 * 3 is"),
        ("今天天气很好。", 0.5, "今天天"),
    ],
)
def test_marks_find_the_word_in_the_written_text(text, seconds, heard):
    assert heard_by_marks(text, marks_of(text), seconds) == (heard or text.split(" now p")[0])


@given(st.lists(st.sampled_from(["a", "be", "it's", "sea,", "$5", "*so*", "e.g."]), min_size=1))
def test_each_second_adds_its_word(words):
    text = " ".join(words)
    for count in range(len(words) + 1):
        assert heard_by_marks(text, marks_of(text), count) == " ".join(words[:count])


@given(st.sets(st.integers(1, 50)))
def test_a_word_that_is_split_between_chunks_is_heard_with_its_last_piece(cuts):
    text = "I think a part of that is unbelievable, really apart."
    edges = [0, *sorted(cuts), len(text)]
    marks = [m for n, (a, b) in enumerate(pairwise(edges)) for m in spread(text[a:b], n, 1)]
    for seconds, edge in enumerate(edges):
        whole = [w.end() for w in re.finditer(r"(\w+)\S*", text) if w.end(1) <= edge]
        assert heard_by_marks(text, marks, seconds) == text[: max(whole, default=0)]


@given(st.text(max_size=60), st.floats(0, 10), st.floats(0, 10))
def test_more_time_never_hears_less(text, first, second):
    first, second = sorted([first, second])
    for cut in (
        lambda seconds: heard_by_marks(text, marks_of(text), seconds),
        lambda seconds: heard_in_proportion(text, seconds, 10),
    ):
        assert text.startswith(cut(second)) and cut(second).startswith(cut(first))
    assert heard_in_proportion(text, 10, 10) == text.rstrip()
