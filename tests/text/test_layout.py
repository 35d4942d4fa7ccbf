import textwrap

import pytest

from omni_ray.text import pauses
from tests.text.reading import read, script

PROSE = (
    "The committee met Dr. Alice Brown in Paris last spring, and agreed that Europe needs about "
    "42. Then it asked whether London, Berlin and Madrid would join the North Sea plan this year."
)
LONG = "This line is far too long for anyone to have wrapped it" + ", and it goes on" * 6 + "."


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \n"])
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# Plan\nWe go.\n## Why? ##\nFun", "Plan. HEADING We go. HEADING Why? HEADING Fun"),
        ("\ufeffPlan\n====\n\nWe go.\n\n---\n\nBye", "Plan. HEADING We go. HEADING Bye"),
        (
            "**Plan**\nWe go.\n\n**Why:**\n\nFun.",
            "Plan. HEADING We go. PARAGRAPH Why: HEADING Fun.",
        ),
        ("\n\nOne\n \n\n\nTwo.\n\n", "One. PARAGRAPH Two."),
        ("Buy:\n- milk\n  * eggs\n• [x] tea", "Buy: ITEM milk. ITEM eggs. ITEM tea."),
        ("Do this\n1. Mix\n2) Bake\nDone.", "Do this. ITEM one. Mix. ITEM two) Bake. ITEM Done."),
        ("Pick\na) tea\nb) milk\n", "Pick. ITEM a) tea. ITEM b) milk."),
        ("- a long item that\n  Ann wrapped\n- more", "a long item that Ann wrapped. ITEM more."),
        ("Buy:\nmilk\nolive oil\nbread", "Buy: ITEM milk. ITEM olive oil. ITEM bread."),
        ("**Tea** is hot\n**Ice** is not", "Tea is hot. ITEM Ice is not."),
        ("Why us\n✅ very fast\n✅ cheap", "Why us. ITEM very fast. ITEM cheap."),
        ("Our plan\nWe go now.", "Our plan. ITEM We go now."),
        ("The quick brown\nfox saw the\nQueen.", "The quick brown fox saw the Queen."),
        ("> It is a\n> quote\n>\n> More.", "It is a quote. PARAGRAPH More."),
        ("| Name | Pet |\n|:--|--:|\n| Ann | cat |", "Name, Pet. ITEM Ann, cat."),
        ("Run\n```sh\nmake\n```\nDone.", "Run. PARAGRAPH make. PARAGRAPH Done."),
        ("<h1>Plan</h1>\n<ul><li>tea</li><li>milk</li></ul>", "Plan. HEADING tea. ITEM milk."),
        ("<tr><td>Ann</td> <td>cat</td></tr><tr><td>Bo</td></tr>", "Ann, cat. ITEM Bo."),
        (f"{LONG}\nNext.", f"{LONG} PARAGRAPH Next."),
    ],
)
def test_structure_becomes_pauses_and_closing_intonation(text, said, newline):
    assert script(text.replace("\n", newline)) == said


def test_wrapped_text_is_read_as_if_it_were_one_line():
    for width in range(48, 121):
        assert read(textwrap.fill(PROSE, width)) == read(PROSE), width


def test_chinese_is_joined_and_closed_in_its_own_way():
    line = "今天天气很好我们一起去公园散步然后再去"
    assert script(f"# 标题\n{line}\n吃饭。", locale="zh") == f"标题。 HEADING {line}吃饭。"


def test_a_pause_comes_before_its_clause_and_never_at_the_ends():
    clauses = read("\n# Well, yes\n\nOne. Two.\n\n")
    expected = [pauses.NO_PAUSE, pauses.COMMA, pauses.HEADING, pauses.SENTENCE]
    assert [clause.pause for clause in clauses] == expected
