import pytest

from omni_ray.text import pauses
from omni_ray.text.marks import WordMark, heard_by_marks, heard_in_proportion
from omni_ray.text.reading import BREAK_ALLOWANCE, LONGEST_CLAUSE
from tests.text.reading import read, script, words


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('<speak>Wait <break time="1s"/> here.</speak>', "Wait, (1) here."),
        ("Wait.<break time='250ms' />Go.", "Wait. (0.25) Go."),
        ("Wait. <break time=“1.5 s”> Go.", "Wait. (1.5) Go."),
        (r"Wait. <break time=\"3s\"/> Go.", "Wait. (3) Go."),
        ("Wait. <BREAK TIME=2s/> Go.", "Wait. (2) Go."),
        ('Wait. <break time="500"></break> Go.', "Wait. (0.5) Go."),
        ('A cat. <break/> Go. <break strength="x-strong"/> Stop.', "A cat. (0.5) Go. (1.2) Stop."),
        ('Wait. <break time="soon"/> Go <break strength="none"/> on.', "Wait. (0.5) Go on."),
        ('<break time="1s"/>Go.<break time="2s"/><break time="1s"/>', "(1) Go. (3)"),
        ('Go.<break time="9999s"/><break time="5s"/>Stop.', "Go. (10) Stop."),
        ('<p>Go.</p><break time="100ms"/><p>Stop.</p>', "Go. (0.1) Stop."),
        ('<sub alias="World Wide Web">WWW</sub>\'s end.', "World Wide Web's end."),
        ('Dr. <sub alias="Lee &amp; Co">L&amp;C</sub> came.', "doctor Lee and Co came."),
        ('The <say-as interpret-as="ordinal">3</say-as> one.', "The third one."),
        ('Dial <say-as interpret-as="digits">123</say-as>.', "Dial one two three."),
        ('A <say-as interpret-as="unheard-of">cat</say-as>.', "A cat."),
        ("<p><s>One</s><s>Two</s></p><p>Three</p>", "One. Two. PARAGRAPH Three."),
        ('<voice name="a">One</voice><voice name="b">two</voice>.', "One two."),
        ('Un<emphasis>real</emphasis>, <prosody rate="slow">yes</prosody>!', "Unreal, yes!"),
        ('<amazon:effect name="whispered">Hi</amazon:effect> <mark name="m"/>you', "Hi you"),
        ('<?xml version="1.0"?>\n<speak>Hi<!-- a > b --> <![CDATA[you]]></speak>', "Hi you"),
        ("<speak>\r\n Hello\r\n <voice>\r\n  Ann\r\n </voice>\r\n</speak>", "Hello Ann"),
        ("<answer>Yes</answer> and no<Loud>t</Loud>", "Yes and no t"),
        ('<audio src="a.mp3"><desc>a cat</desc>Purr.</audio><metadata>x</metadata>', "Purr."),
        ('<say-as interpret-as="digits">12<break/>34</say-as>', "one two, (0.5) three four"),
        ("Use `<div>`, not `<think>` or `</think>`.", "Use div, not think or think."),
        ("<reasoning>Two and two.</reasoning>Four.", "Four."),
        ("`one`<br>`two`", "one. two"),
        ("Fish &amp; chips, caf&#233;", "Fish and chips, café"),
    ],
)
def test_what_ssml_says(text, said):
    assert script(text) == said


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("if a < b and c > d", "if a < b and c > d"),
        ("so x<y and z>3 here", "so x<y and z>3 here"),
        ("a vector<int> then press <Enter> now", "a vector<int> then press <Enter> now"),
        ('&lt;break time="1s"/&gt; &amp;amp;', '<break time="1s"/> &amp;'),
        ('<speak>Wait <break time="1s" here', 'Wait <break time="1s" here'),
        ("Hi <!-- never closed", "Hi <!-- never closed"),
        ('<sub alias="x">never closed', "never closed"),
        ('<sub alias="x">' + "long " * 100 + "</sub>", "long " * 100),
        ('<sub alias="x">one <sub alias="y">two</sub> three</sub>', "one two three"),
        ("</p>stray</speak> <phoneme>closers</phoneme>", "stray closers"),
    ],
)
def test_plain_text_and_broken_markup_lose_no_words(text, kept):
    written = "".join(word.written for clause in read(text) for word in clause.words)
    assert written == kept.replace(" ", "")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("<think>\nHmm. Is a < b?\n</think>\n\nYes.", "Yes."),
        ("[THINK]Hmm.[/THINK]Yes.", "Yes."),
        ("Well. <thinking>Hmm.</thinking>Yes.", "Well. Yes."),
        ("Yes.\n<think>" + "Cut short. " * 500, "Yes."),
        ("Use the <think> tag.", "Use the tag."),
    ],
)
def test_reasoning_is_not_read(text, said):
    assert script(text) == said


def test_phonemes_go_with_their_written_word():
    text = '(<phoneme alphabet="ipa" ph="niːʃ">niche</phoneme>\'s), <phoneme ph="nu jɔk">New York'
    assert words(f"{text}</phoneme>") == [
        ("(niche's),", "(niche's),", "niːʃɪz"),
        ("New", "New", "nu"),
        ("York", "York", "jɔk"),
    ]
    assert words('<phoneme alphabet="x-sampa" ph="niS">niche</phoneme>') == [("niche", "niche")]


def test_sound_tags_are_silent_unless_the_model_has_them():
    text = "[breath]Oh, <strong>5</strong>! See [noise](http://a.example) [sigh]"
    assert script(text) == "Oh, five! See noise"
    tags = frozenset({"[breath]", "[noise]", "<strong>", "</strong>"})
    assert script(text, model_tags=tags) == "[breath]Oh, <strong>five</strong>! See noise"


def test_a_small_text_cannot_ask_for_much():
    waits = [clause.pause.seconds for clause in read('a<break time="10s"/>' * 200)]
    assert BREAK_ALLOWANCE < sum(waits) < BREAK_ALLOWANCE + 200 * pauses.SENTENCE.seconds
    clauses = read(f'<sub alias="{"word " * 350}">a</sub>' * 9)
    assert sum(clause.text.count("word") for clause in clauses) == 9 * 350
    assert max(len(clause.text) for clause in clauses) < 1.1 * LONGEST_CLAUSE


def test_an_interrupted_text_is_cut_at_its_written_word():
    start = f'<think>{"It is time. " * 50}</think>It is <sub alias="six sharp">6:00</sub>'
    text = f'{start}<break time="1s"/>time to go.'
    marks = [WordMark(word[0], n, n + 1) for n, word in enumerate(words(text))]
    assert heard_by_marks(text, marks, 3) == start.removesuffix("</sub>")
    assert heard_in_proportion(text, 2, 10).endswith("</think>It is")
