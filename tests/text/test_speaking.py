"""The text normaliser: what is said for what is written."""

import csv
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from piper.phonemize_espeak import EspeakPhonemizer

from omni_ray.text.spoken import guess_locale, joins, say_as, spoken_words
from tests.text.reading import read

with Path(__file__).with_name("read_aloud.tsv").open(encoding="utf-8") as file:
    TABLE = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))  # model-labelled

PIECES = sorted({piece for row in TABLE for piece in re.findall(r"\w+|\W", row["written"])})
texts = st.lists(
    st.sampled_from(PIECES) | st.sampled_from("0129 /-:.,$\\{}[]*`\0\n٣²") | st.text(max_size=2),
    max_size=20,
).map("".join)
locales = st.sampled_from(
    ["en-US", "en-GB", "de", "fr", "es", "it", "pt-BR", "zh", "ru", "ar", "auto", "unknown"]
)


def said(text, locale="en-US", **options):
    words = spoken_words(text, locale=locale, **options)
    return " ".join(word.spoken for word in words if word.spoken)


def plain(text):
    """Its words, less case, punctuation and hyphens."""
    return re.findall(r"[^\W_]+", re.sub("['’]", "", text.lower()))


def streamed(text, locale):
    return " ".join(clause.text for clause in read(*text, locale=locale))


@pytest.mark.parametrize("kind", sorted({row["kind"] for row in TABLE}))
@pytest.mark.parametrize("reader", [said, streamed])
def test_the_table_is_read_right(kind, reader):
    readings = [
        (row, reader(row["written"], row["locale"])) for row in TABLE if row["kind"] == kind
    ]
    assert not [
        (row["written"], reading)
        for row, reading in readings
        if plain(reading) not in map(plain, row["right"].split(" | "))
    ]


def test_a_cut_in_a_long_sentence_changes_no_reading():
    for number, row in enumerate(TABLE[::3]):
        text = "and so on " * (9 + number % 4) + row["written"]
        assert plain(streamed(text, row["locale"])) == plain(said(text, row["locale"]))


@given(texts, locales)
def test_any_text_is_read_and_none_reaches_the_phonemiser_as_syntax(text, locale):
    assert not set(said(text, locale)) & set("[]*`\0\n")


@given(texts)
def test_english_leaves_no_digit_unread(text):
    assert not re.search(r"\d", said(text))


def test_written_words_stay_as_written():
    for row in TABLE:
        if not re.search(r"[][【¹²*_]|<sup>|https?:", row["written"]):
            words = spoken_words(row["written"], locale=row["locale"])
            assert [word.written for word in words] == row["written"].split()


@pytest.mark.parametrize(
    "pairs",
    [
        [("$2.5", "two point five"), ("million.", "million dollars.")],
        [("March", "March"), ("4,", "fourth,"), ("2027", "twenty twenty-seven")],
        [("5", "five"), ("km/h", "kilometers per hour")],
        [("2", "two"), ("*", "times"), ("3", "three")],
        [("in", "in"), ("東京", "")],
    ],
)
def test_each_written_word_has_its_own_reading(pairs):
    assert spoken_words(" ".join(written for written, _ in pairs), locale="en") == pairs


def test_a_letter_that_ends_a_sentence_is_no_initial():
    clauses = read("We chose plan B. Doctors like John F. Kennedy agreed.")
    assert [clause.text for clause in clauses] == [
        "We chose plan B.",
        "Doctors like John F Kennedy agreed.",
    ]


def test_a_huge_number_is_read_digit_by_digit():
    assert said("7" * 20_000).split() == ["seven"] * 20_000
    assert said(f"&#{'7' * 5000};").endswith("seven seven;")


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("## A **bold** _move_ with `code`", "A bold move with code"),
        ("- one\n* two\n> three\n---", "one two three"),
        ("See [the docs](https://example.com/a_b) ![a cat](c.png)", "See the docs a cat"),
        ('See [a cat](https://a.example/Cat_(pet)) or [dog](d.md "Dogs")', "See a cat or dog"),
        ("Open **Settings** → **Privacy**", "Open Settings, Privacy"),
        ("Go to https://www.example.com/x?y=1.", "Go to example dot com."),
        ("```python\nprint\n```", "print"),
        ("| a | b |\n|---|---|", "a, b"),
        ("Great 👍🏽 job 👨‍👩‍👧❤️!", "Great job !"),
        ("Fish &amp; <b>chips</b>", "Fish and chips"),
        ("Dr. Lee vs. Mrs. Ng, e.g. today", "doctor Lee versus missus Ng, for example today"),
        ("The U.S. is **3** km wide", "The U-S is three kilometers wide"),
        ("$3.50, £0.01 or €1.", "three dollars and fifty cents, one penny or one euro."),
        ("5~10 or 2 ** 4", "five to ten or two to the power of four"),
        ("~$5k or -$3", "about five thousand dollars or minus three dollars"),
        ("No. 5, Fig. 2. No. Never.", "number five, figure two. No. Never."),
        ("10<sup>2</sup> on the 4<sup>th</sup>.<sup>1</sup>", "ten squared on the fourth."),
        ("snake_case in C#", "snake case in C sharp"),
        ("🎉 ... *** \u200b", ""),
    ],
)
def test_markup_is_not_said(written, spoken):
    assert " ".join(filter(None, map(said, written.splitlines()))) == spoken


def test_without_normalising_only_markup_goes():
    assert (
        said("**Dr.** Lee paid $3 🎉 at 6:00 [2].", normalise=False) == "Dr. Lee paid $3 at 6:00."
    )


def test_english_rules_stay_out_of_other_languages():
    assert [word.spoken for word in spoken_words("**Dr.** $3", english=False)] == ["Dr.", "$3"]
    assert [word.written for word in spoken_words("3*4 3~5", english=False)] == ["3×4", "3–5"]
    assert said("2027-03-04: 5 km, $21", "ru") == "4 марта 2027: 5 километров, 21 доллар США"
    assert said("3*4", "nl") == "3×4"


@pytest.mark.parametrize("locale", ["en_GB", "en-gb-x-rp", "en-AU"])
def test_a_locale_has_many_spellings(locale):
    assert said("3/4/2027", locale) == "the third of April, twenty twenty-seven"


@pytest.mark.parametrize(
    ("text", "locale"),
    [
        ("Wait 15-20 minutes.", "en"),
        ("The city of 北京 is large.", "en"),
        ("我有2个iPhone。", "zh"),
        ("東京は3時です。", "ja"),
        ("Das kostet 5 €.", "de"),
        ("Il est 14h30 à Paris.", "fr"),
        ("Cuesta 5 € por día.", "es"),
        ("Set alarm: 7 am.", "en"),
        ("Total: $5 per day.", "en"),
        ("Los Angeles, 2019.", None),
        ("Cześć, 5 złotych", None),
    ],
)
def test_the_locale_is_guessed_from_the_text(text, locale):
    assert guess_locale(text) == locale


def test_a_talker_of_many_languages_keeps_every_script():
    assert said("It is 5 km to 北京.", "auto") == "It is five kilometers to 北京."


@pytest.mark.parametrize(
    ("text", "kind", "form", "locale", "spoken"),
    [
        ("NASA1", "characters", None, "en", "N A S A one"),
        ("2027", "digits", None, "en", "two zero two seven"),
        ("1875", "cardinal", None, "en-GB", "one thousand eight hundred and seventy-five"),
        ("XIV", "ordinal", None, "en", "fourteenth"),
        ("1+1/2", "fraction", None, "en", "one and a half"),
        ("03/04/2027", "date", "dmy", "en", "April third twenty twenty-seven"),
        ("20270304", "date", "yyyymmdd", "en", "March fourth twenty twenty-seven"),
        ("10-9", "date", "md", "en", "October ninth"),
        ("1430", "time", "hms24", "en", "fourteen thirty"),
        ("1'21\"", "time", None, "en", "one minute and twenty-one seconds"),
        ("5550147", "telephone", None, "en", "five five five zero one four seven"),
        ("5550147x2", "telephone", None, "en", "five five five zero one four seven extension two"),
        ("20270304", "date", None, "en", "March fourth twenty twenty-seven"),
        ("????0922", "date", None, "en", "September twenty-second"),
        ("12", "vxml:digits", None, "en", "one two"),
        ("darn", "expletive", None, "en", "beep"),
        ("$2.05", "currency", None, "en", "two dollars and five cents"),
        ("10 ft", "unit", None, "en", "ten feet"),
        ("7 Oak Dr", "address", None, "en", "seven Oak Drive"),
        ("6:00", "unheard-of", None, "en", "six o'clock"),
        ("soon", "date", "mdy", "en", "soon"),
        ("42", "digits", None, "de", "vier zwei"),
        ("3/4/2027", "date", "mdy", "fr", "quatre mars deux mille vingt-sept"),
    ],
)
def test_say_as(text, kind, form, locale, spoken):
    assert plain(say_as(text, kind, form, locale)) == plain(spoken)


@given(texts, st.sampled_from(["date", "time", "characters", "ordinal", "telephone"]), locales)
def test_say_as_takes_any_text(text, kind, locale):
    assert not set(say_as(text, kind, "ymd", locale)) & set("[]\0")


@pytest.mark.parametrize(
    ("before", "after", "joined"),
    [
        ("Sure,", "", False),
        ("It is done.", "", False),
        ("On March 4,", " ", None),
        ("On March 4,", " 2", True),
        ("Ask Dr.", " Lee ", True),
        ("At 7 Oak Dr.", " Th", None),
        ("At 7 Oak Dr.", " Then ", False),
        ("At 5 p.m.", " on ", True),
        ("At 5 p.m.", " We ", False),
        ("Take vitamin C.", " It ", False),
        ("As in [1,", "", True),
        ("Given $x,", "", True),
        ("It is $5,", "", False),
        ("It cost $5m.", "", False),
        ("Set $HOME first.", "", False),
        ('He said "Take 5."', "", False),
        ("Es war am 3.", " März ", True),
    ],
)
def test_what_must_be_read_together(before, after, joined):
    assert joins(before, after) is joined


@given(texts, texts, texts)
def test_more_text_never_changes_whether_a_cut_is_allowed(before, after, more):
    after = f" x{after}"
    assert joins(before, after) in (None, joins(before, after + more))


@pytest.fixture(scope="module")
def phonemes():
    espeak = EspeakPhonemizer()
    return lambda text: re.sub("[ˈˌʲ ]", "", "".join(map("".join, espeak.phonemize("en-us", text))))


@pytest.mark.parametrize(
    ("written", "sounds"),
    [
        ("Gate A12 is open.", "ɡeɪteɪtwɛlv"),
        ("Seat 12A is free.", "twɛlveɪɪz"),
        ("Plan A is best.", "plæneɪɪz"),
        ("The U.S.A. is big.", "juːɛseɪɪz"),
        ("Let $a + b$ be odd.", "eɪplʌsbiː"),
        ("At 6 am we left.", "sɪkseɪɛm"),
    ],
)
def test_espeak_says_a_spelled_a_as_the_letter(phonemes, written, sounds):
    assert sounds in phonemes(said(written))


def test_espeak_names_no_script_or_sign_in_the_table(phonemes):
    for row in TABLE:
        if row["locale"].startswith("en"):
            sounds = phonemes(said(row["written"], row["locale"]))
            assert not re.search("lɛɾɚ|sɪɹɪlɪk|ɹoʊmən(?!z)|slæʃ|dæʃ", sounds) or re.search(
                "letter|roman|slash|dash", row["right"].lower()
            ), row["written"]
