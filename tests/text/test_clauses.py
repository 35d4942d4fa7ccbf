import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.messages import TextInput
from omni_ray.runtime.streams import stream_of
from omni_ray.text.clauses import ANYWHERE, ClauseCutter, passages

PIECES = ["Dr. ", "3.5", "word " * 30, "http://", "😀", "e.g.", "March 4", "1 " * 90]
fragments = st.sampled_from([*"ab ,.!?\n*_。，\"')[]$1<>`#|&;", *PIECES])
texts = st.lists(fragments | st.text(max_size=3), max_size=40)


def cut(*parts):
    cutter = ClauseCutter()
    return [*(clause for part in parts for clause in cutter.feed(part)), *cutter.finish()]


@given(texts)
def test_cuts_lose_nothing_and_ignore_how_the_text_arrives(parts):
    clauses = cut(*parts)
    assert clauses == cut("".join(parts))
    assert "".join(clauses) == "".join(parts)
    assert max(map(len, clauses)) <= ANYWHERE


@pytest.mark.parametrize(
    "clauses",
    [
        ["Well,", " yes, I think so.", " Do you?"],
        ["Dr. Smith paid 3.50 in the U.S. for it.", " Odd."],
        ["J. K. Rowling wrote it.", " So did I.", " Truly."],
        ["See No. 5 now.", " No.", " Never."],
        ["On March 4, 2027,", " it ships."],
        ["It is the capital.[3][4]", " It is old."],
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


async def test_passages_are_the_written_text_in_whole_sentences():
    inputs = stream_of([TextInput(text="It is **6:00** now. " * 20)])
    runs = [passage async for passage in passages(inputs)]
    assert " ".join(runs).split() == ["It", "is", "6:00", "now."] * 20
    assert len(runs) == 2 and runs[0].endswith("now.")
