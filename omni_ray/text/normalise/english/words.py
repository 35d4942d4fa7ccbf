"""Abbreviations, initials and ordinals, and last of all each number that no other rule has read."""

import re

from omni_ray.text.normalise.draft import Found, Reading, Rules, any_of, behind, table
from omni_ray.text.normalise.english.grammar import DOT, NEW_SENTENCE, NUMBER, number
from omni_ray.text.normalise.numerals import LONGEST, START, letters, spell

# These lead into what follows, so their full stop ends no sentence.
ABBREVIATIONS = table("""
    mr.: mister; mrs.: missus; ms.: miz; dr.: doctor; prof.: professor; mt.: mount; st.: Saint;
    vs.: versus; e.g.: for example; i.e.: that is; approx.: approximately; dept.: department;
    capt.: captain; lt.: lieutenant; sgt.: sergeant; gov.: governor; sen.: senator; cf.: compare;
    incl.: including; excl.: excluding; a.k.a.: also known as; attn.: attention
""")
TRAILING = table("""
    jr.: junior; sr.: senior; inc.: Inc; ltd.: limited; corp.: corporation; etc.: et cetera;
    bros.: brothers; ph.d.: P-H-D; misc.: miscellaneous; govt.: government; avg.: average;
    acct.: account; appt.: appointment; qty.: quantity
""")
# These are short forms only before a number, or only before a name.
BEFORE_NUMBERS = table("""
    no.: number; nos.: numbers; fig.: figure; figs.: figures; vol.: volume; p.: page; pp.: pages;
    pg.: page; ch.: chapter; sec.: section; art.: article; eq.: equation; ext.: extension;
    apt.: apartment; ste.: suite; rm.: room; tel.: telephone; est.: established; c. ca.: circa;
    ref.: reference; ver.: version; op.: opus; rte.: route; max.: maximum
""")
BEFORE_NAMES = table(
    "Gen.: General; Col.: Colonel; Rev.: Reverend; Rep.: Representative; Ft.: Fort"
)
SLASHED = table("""
    w/: with; w/o: without; and/or: and or; c/o: care of; N/A n/a: not applicable; C#: C sharp;
    24/7/365: twenty-four seven three sixty-five; F#: F sharp; 401(k): four oh one K; Xi: Shee;
    vs: versus; WWI WW1: World War One; WWII WW2: World War Two; Mr: mister; Mrs: missus;
    Apt: apartment; b/c: because
""")
INITIALS = re.compile(r"(?:[^\W\d_]\.){2,}|[A-HJ-Z]\.")
# After these, a capital is no one's initial, so its full stop ends the sentence.
LETTER_LABEL = (
    r"\b(?i:plan|vitamins?|option|choice|answer|type|grade|group|class|gate|terminal|concourse|"
    r"building|block|wing|row|column|section|part|appendix|exhibit|schedule|series|model|zone|"
    r"point|side|team|letter|hepatitis|gen|generation|(?:answer|choice|option|grade) (?:is|was):?)"
)

after_letter_label = behind(LETTER_LABEL)
after_word = behind(r"(?-i:[a-z]{2}|\d)(?<!\bsaid)|\b(?:grade|type) ")

FORMS = Rules()  # that other rules would take apart
RULES = Rules()


@FORMS.add(rf"(?<![\w/]){any_of(SLASHED)}(?:(?<=/)|(?![\w/]))(?!\.(?<=Mr\.|[rv]s\.|pt\.))")
def fixed_form(found: Found) -> Reading:
    return SLASHED[found[0]]


@FORMS.add(r"\b(?:Ste|Rm|Rte|Ext|Fig|Vol|Tel)(?= #?\d)")
def undotted_before_a_number(found: Found) -> Reading:
    return BEFORE_NUMBERS[f"{found[0].lower()}."]


@FORMS.add(
    rf"{START}(?P<number>\d{{1,3}}(?:,\d{{3}})+|\d+)(?i:(?<=1)st|nd|rd|th|ˢᵗ|ⁿᵈ|ʳᵈ|ᵗʰ)(?P<s>s?)\b"
)
def ordinal(found: Found) -> Reading:
    digits = found["number"].replace(",", "")
    if len(digits) > LONGEST:
        return None
    return spell(int(digits), found.locale, "ordinal") + found["s"]


@FORMS.add(rf"{START}(?<!\d )[1-9]\d{{0,2}}(?: \d{{3}}){{0,3}} 000(?!\w)")
def spaced_thousands(found: Found) -> Reading:
    return number(found[0].replace(" ", ""), found.locale)


@FORMS.add(rf"{START}(?P<count>10|100|1,?000)['’]?s(?= of\b)")
def round_plural(found: Found) -> Reading:
    return number(found["count"], found.locale).removeprefix("one ") + "s"


@RULES.add(
    rf"(?<![\w.])(?:(?i:{any_of(ABBREVIATIONS)})|(?:{any_of(BEFORE_NAMES)}|Dr|St)(?= [A-Z]))"
)
def leading_abbreviation(found: Found) -> Reading:
    if found[0] in ("MS.", "ms.", "MT."):
        return None
    if found[0].lower() == "st." and not found.after.lstrip()[:1].isupper():
        return "Street"
    return BEFORE_NAMES.get(found[0]) or ABBREVIATIONS[found[0].lower().rstrip(".") + "."]


@RULES.add(rf"(?<![\w.])(?P<short>(?i:{any_of(form[:-1] for form in TRAILING)}))\b{DOT}")
def trailing_abbreviation(found: Found) -> Reading:
    return None if found[0] == "SR" else TRAILING[f"{found['short'].lower()}."]


@RULES.add(rf"(?<![\w.'’])(?i:{any_of(BEFORE_NUMBERS)})|(?<!\w)#")
def label_of_a_number(found: Found) -> Reading:
    if not re.match(r" ?(?:[\d(+]|[A-Z]+-?\d|[IVX]{2})", found.after):
        return None
    if found[0] == "#":
        return (
            ""
            if re.search(r"(?i)(?:number|no\.|apt\.?|suite|unit)(?: is)? $", found.before)
            else "number"
        )
    return None if found[0] in ("C.", "P.") else BEFORE_NUMBERS[found[0].lower()]


@RULES.add(r"(?<![\w.])(?:(?:[A-Za-z]\.){2,}+|[A-HJ-Z]\.(?= [A-Z]))")
def initials(found: Found) -> Reading:
    if len(found[0]) == 2 and after_letter_label(found):
        return None
    ends_sentence = bool(re.match(rf"[\"”’)]*(?:$| {NEW_SENTENCE})", found.after))
    return letters(found[0].replace(".", ""), found.locale) + "." * ends_sentence


@RULES.add(r"(?<= )A(?= [a-z])")
def letter_a(found: Found) -> Reading:
    """A capital A within a sentence is the letter, as in "plan A"."""
    return letters("A", found.locale) if after_word(found) else None


@RULES.add(rf"(?<![^\W\d]){NUMBER}|\d+(?:\.\d+)?")
def plain_number(found: Found) -> Reading:
    return number(found[0], found.locale)
