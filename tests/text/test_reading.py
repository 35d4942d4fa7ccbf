import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.messages import TextInput
from omni_ray.runtime.streams import stream_of
from omni_ray.text.reading import Passage, TextReader, read_passages
from omni_ray.text.tags import LONGEST_MARKUP
from omni_ray.text.words import Reading
from tests.text.reading import read, script

MARKUP = (
    '<speak>~</speak>~<break time="1s"/>~<break~<sub alias="b c">~</sub>~<phoneme ph="ʃ">~<p>~'
    '</phoneme>~<say-as interpret-as="digits">~</say-as>~<think>~</think>~[THINK]~<Foo>~</Foo>~'
    "<!--~-->~<![CDATA[~]]>~&amp;~&#10;~[breath]~<strong>~<td>~</td>~\r\n~\n- ~\n1. ~\n# ~**~```"
)
WORDS = ["New", " York", "Dr. ", "March 4, 2027", "$5", "word " * 30, "你好", "'s", "http://"]
fragments = st.sampled_from([*'ab ,.!\n<>&/="[]|-1。', *MARKUP.split("~"), *WORDS])
texts = st.lists(fragments | st.text(max_size=2), max_size=25).map("".join)
OPTIONS = {"lexicon": {"New York": "/nu jɔk/", "a. b": "c"}, "model_tags": frozenset({"<strong>"})}


@given(texts, st.integers(2, 9))
def test_the_clauses_ignore_how_the_text_arrives(text, size):
    whole = read(text, **OPTIONS)
    assert read(*text, **OPTIONS) == whole
    assert read(*(text[at : at + size] for at in range(0, len(text), size)), **OPTIONS) == whole
    said = "".join(word.written + word.spoken for clause in whole for word in clause.words)
    assert "zqx" not in said.lower() and not set(said) & set("[]\n")
    assert all(clause.words for clause in whole[:-1])


@pytest.mark.parametrize(
    "start", ["Sure, ", "# Plan\n", "<speak>Wait<break/>", "If a < b, ", "1. Mix it. ", "R&D, "]
)
def test_the_first_clause_waits_for_no_more_text(start):
    assert len(list(TextReader(Reading("en_US")).feed(start))) == 1


@pytest.mark.parametrize("start", ['<a b="', "<!--", '<sub alias="a">', "so <think>", "x<y>", "$"])
def test_markup_that_never_ends_holds_only_so_much_back(start):
    assert list(TextReader(Reading("en_US")).feed(start + "go " * (LONGEST_MARKUP // 3 + 50)))


@pytest.mark.parametrize(
    ("options", "text", "said"),
    [
        ({"locale": "en_US"}, "On 03/04/2027", "On March fourth"),
        ({"locale": "en_GB"}, "On 03/04/2027", "On the third of April"),
        ({"locale": "auto"}, "It is 3:07 now.", "It is three oh seven now."),
        ({"normalise": False}, "**It** is <b>3:07</b> now.", "It is 3:07 now."),
        ({"normalise": False}, "Hi 你好 there", "Hi there"),
        ({}, "Your code is: 48213.", "Your code is: four eight two one three."),
    ],
)
def test_numbers_follow_the_voice_and_the_clauses_before(options, text, said):
    assert script(text, **options).startswith(said)


async def test_passages_end_at_pauses_that_a_model_would_not_make():
    inputs = stream_of([TextInput(text='One. Two.\n\nThree.<break time="2s"/>')])
    assert [passage async for passage in read_passages(inputs, Reading())] == [
        Passage("One. Two."),
        Passage(pause=pytest.approx(0.45)),
        Passage("Three."),
        Passage(pause=2),
    ]
