import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.text.clauses import ANYWHERE, ClauseCutter
from omni_ray.text.spoken import spoken_words

fragments = st.sampled_from(
    [
        *"ab ,.!?\n*_。，\"')[]$1<>`#|&;",
        "Dr. ",
        "3.5",
        "word " * 30,
        "http://",
        "😀",
        "e.g.",
        " million",
    ]
)
texts = st.lists(fragments | st.text(max_size=3), max_size=40)


def cut(*parts):
    cutter = ClauseCutter()
    return [*(clause for part in parts for clause in cutter.feed(part)), cutter.flush()]


def said(text):
    return " ".join(word.spoken for clause in cut(text) for word in spoken_words(clause))


@given(texts)
def test_cuts_lose_nothing_and_ignore_how_the_text_arrives(parts):
    clauses = cut(*parts)
    assert clauses == cut("".join(parts))
    assert "".join(clauses) == "".join(parts)
    assert max(map(len, clauses)) <= ANYWHERE


@given(texts)
def test_no_word_can_reach_the_phonemiser_as_syntax(parts):
    assert not set(said("".join(parts))) & set("[]*`\0\n")


@pytest.mark.parametrize(
    "clauses",
    [
        ["Well,", " yes, I think so.", " Do you?"],
        ["Dr. Smith paid 3.50 in the U.S. for it.", " Odd."],
        ["J. K. Rowling wrote it.", " So did I.", " Truly."],
        ["See No. 5 now.", " No. ", "Never."],
        ["Steps:", "\n", "1. Mix it.", "\n", "2. Bake it."],
        ['He said "Stop."', " She did."],
        ["你好。", "今天很好！", "再见"],
    ],
)
def test_where_clauses_end(clauses):
    assert cut("".join(clauses)) == clauses


def test_text_without_punctuation_is_cut_between_words():
    clauses = cut("lorem ipsum " * 200)
    assert len(clauses) > 5
    assert {word for clause in clauses for word in clause.split()} == {"lorem", "ipsum"}


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("## A **bold** _move_ with `code`", "A bold move with code"),
        ("- one\n* two\n> three\n---", "one two three"),
        ("See [the docs](https://example.com/a_b) ![a cat](c.png)", "See the docs a cat"),
        ("Go to https://www.example.com/x?y=1.", "Go to example.com."),
        ("```python\nprint\n```", "print"),
        ("| a | b |\n|---|---|", "a, b"),
        ("Great 👍🏽 job 👨‍👩‍👧❤️!", "Great job !"),
        ("Fish &amp; <b>chips</b>", "Fish & chips"),
        ("Dr. Lee vs. Mrs. Ng, e.g. today", "doctor Lee versus missus Ng, for example today"),
        ("The U.S.A. is 3.14 wide", "The U-S-A is 3.14 wide"),
        ("$3.50, £0.01 or €1.", "3 dollars and 50 cents, 1 penny or 1 euro."),
        ("It cost $2.5 million.", "It cost 2.5 million dollars."),
        (
            "If x < y and a * b >= 5^2",
            "If x less than y and a times b at least 5 to the power of 2",
        ),
        ("5~10 or 2 ** 3", "5 to 10 or 2 to the power of 3"),
        ("$5-$10 or -$3", "5 dollars to 10 dollars or minus 3 dollars"),
        ("~$5k or $1.5M.", "about 5 thousand dollars or 1.5 million dollars."),
        ("No. 5, Fig. 2 and Jan. 5. No. Never.", "number 5, figure 2 and January 5. No. Never."),
        ("2 * 3 < 7", "2 times 3 less than 7"),
        ("snake_case in C# at 20°C", "snake case in C# at 20°C"),
        ("🎉 ... *** \u200b", ""),
    ],
)
def test_what_is_said(written, spoken):
    assert said(written) == spoken


def test_english_rules_stay_out_of_other_languages():
    assert [word.spoken for word in spoken_words("**Dr.** $3", english=False)] == ["Dr.", "$3"]
    assert [word.written for word in spoken_words("3*4 3~5", english=False)] == ["3×4", "3–5"]
