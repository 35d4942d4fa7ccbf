"""Numbers that name something and count nothing: phone, order, flight and room numbers."""

import re

from omni_ray.text.normalise.draft import Found, Reading, Rules, ahead, behind, nearby
from omni_ray.text.normalise.english.grammar import before_plural, in_equation, in_pairs
from omni_ray.text.normalise.locales import Locale
from omni_ray.text.normalise.numerals import END, START, digits, letters, whole

_NUMBER = r"(?:numbers?|no\.?|num\.?|codes?|id|#)"
_LINK = r"(?: (?:is|was|are|reads|will be|to|as|now|again))*:? ?#?"
_LISTED = r"(?:[A-Z\d-]{3,}(?:,|,? (?:and|or|not|then)) ){0,3}"
_THINGS = (
    "order|account|acct\\.?|confirmation|tracking|ticket|invoice|booking|reservation|case|claim|"
    "policy|card|serial|member|membership|customer|employee|patient|transaction|receipt|routing|"
    "part|item|model|badge|passport|licen[sc]e|plate|registration|parcel|package|prescription"
)
after_code_word = behind(
    rf"\b(?:(?:{_THINGS}|reference|security|your) {_NUMBER}|codes?|pin(?: number)?|passcode|"
    r"password|otp|zip|postcode|id|ref\.?|reference|sku|plate|isbn|vin|cvv|ssn|extension|ext\.?|"
    r"flight(?: number)?(?: (?-i:[A-Z][A-Z\d]))?|combination|digits|"
    r"(?:card|account|number|visa|mastercard|amex|phone),?(?: \w+){0,2} (?:ending|ends)"
    r"(?: in| with)?)"
    rf"(?: (?:for|of|on) (?:\w+ ){{0,2}}\w+(?= is))?{_LINK}{_LISTED}"
)
after_thing = behind(rf"\b(?:{_THINGS}|number|no\.):? ?#?|#")
after_phone_word = behind(
    r"\b(?:call(?:ed|ing|s)?|dial(?:l?ed|l?ing)?|ring|rang|text|phone|tel\.?|fax|mobile|cell|"
    r"hotline|helpline|lifeline|"
    r"(?:phone|emergency|contact|fax|mobile|my|our|his|her|their) number|reach(?:ed)?|contact)"
    rf"(?: (?:me|us|him|her|them|back|the \w+))*(?: (?:at|on))?{_LINK}{_LISTED}"
)
about_emergencies = nearby(
    r"emergenc\w+|ambulance|police|dispatcher|operator|crisis|NHS|call|ring|dial"
)
about_codes = nearby(r"(?:pass)?code|pin|otp|log ?in|sign in|verify|enter")
about_orders = nearby(rf"{_THINGS}|reference|text")
after_place = behind(
    r"\b(?:room|rm\.?|suite|ste\.?|apartment|apt\.?|unit|flat|route|highway|hwy\.?|interstate|"
    r"boeing|airbus|rtx|gtx|form|error|status|http|port|box)(?: number)?(?: is)? ?#?"
)
before_status = ahead(r"(?:error|not found|status|response)\b")
EMERGENCY = {"911", "999", "112", "111", "000", "988", "311", "411", "211", "101", "110", "119"}

FIRST = Rules()  # before dates, prices and units
RULES = Rules()
LAST = Rules()


@FIRST.add(
    # International, North American, with a trunk prefix, and with letters.
    rf"{START}(?:\+\d{{1,3}}(?:[ .-]?\(\d{{1,4}}\) ?\d{{1,8}})?(?:[ .-]?\d{{1,8}}+){{1,5}}"
    r"|(?:1[ .-]?)?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"
    r"|(?:\(0\d{1,4}\)|0\d{1,4})(?: \d{3,7}){1,3}"
    rf"|(?P<free>1-8\d\d-(?:\d{{3}}-)?)[A-Z]{{2,}}(?:-[A-Z]+)?){END}"
)
def phone_number(found: Found) -> Reading:
    if found["free"]:
        return {"free": f"{telephone(found['free'], found.locale)},"}
    return telephone(found[0], found.locale) if len(re.findall(r"\d", found[0])) > 6 else None


@FIRST.add(r"(?<!\w)(?P<mask>(?:[xX•]{3,}+[ -]?|[xX]{2}-){1,4})(?P<shown>\d{2,6})\b")
def masked_number(found: Found) -> Reading:
    """Such as a card's "xxxx-xxxx-1234"."""
    says_so = re.search(r"(?i)\b(?:ending|ends)(?: in| with)?:? $", found.before)
    return {"mask": "" if says_so else "ending in", "shown": digits(found["shown"], found.locale)}


@FIRST.add(r"\b0x[\dA-Fa-f]+\b")
def hexadecimal(found: Found) -> Reading:
    return " ".join((digits if it.isdecimal() else letters)(it, found.locale) for it in found[0])


@FIRST.add(r"(?<=[^\w\s] )(?P<x>x)(?P<line>\d{2,5})\b")
def extension(found: Found) -> Reading:
    if not re.search(r"\d{3}[-. ]\d{4},? $", found.before):
        return None
    return {"x": "extension", "line": digits(found["line"], found.locale)}


@FIRST.add(rf"{START}(?<![-$€£])(?P<exchange>\d{{3}})-(?P<line>\d{{4}}){END}(?!-\d)")
def local_phone_number(found: Found) -> Reading:
    is_range = found["exchange"].endswith("0") and found["line"].endswith("0")
    if not after_phone_word(found) and (is_range or before_plural(found) or in_equation(found)):
        return None
    return telephone(found[0], found.locale)


@RULES.add(rf"{START}(?:\d{{4}}(?: \d{{4}}){{3}}|\d++(?:-\d++){{2,}}|\d{{5}}-\d{{4}}(?<!00)){END}")
def grouped_digits(found: Found) -> Reading:
    if len(found[0]) < 10 and all(len(group) == 1 for group in found[0].split("-")):
        return digits(found[0].replace("-", ""), found.locale)
    return None if in_equation(found) else digits(found[0], found.locale)


@RULES.add(rf"{START}\d\d(?:[ -]\d{{2,12}}){{1,5}}{END}")
def code_in_groups(found: Found) -> Reading:
    return digits(found[0], found.locale) if after_code_word(found) else None


@RULES.add(r"(?<=light )[A-Z]{2}(?= \d)")
def airline(found: Found) -> Reading:
    return letters(found[0], found.locale)


@RULES.add(rf"{START}(?P<first>\d{{3,}}+)(?P<rest>(?:[ -]\d{{3,}}+)*){END}(?![%°]|-[a-z])")
def numeric_code(found: Found) -> Reading:
    text, locale = found[0], found.locale
    is_round = text.endswith("00")
    if after_place(found) or (len(text) == 3 and before_status(found)):
        return {"first": in_pairs(found["first"], locale)}
    if after_code_word(found) and not (is_round and before_plural(found)):
        return digits(text, locale)
    if before_plural(found) and not (text == "911" and about_emergencies(found)):
        is_named = len(text) > 4 and not is_round and after_thing(found)
        return digits(text, locale) if is_named else None
    if after_phone_word(found) or (text in EMERGENCY and about_emergencies(found)):
        return telephone(text, locale)
    if in_equation(found) and not found.before.endswith("#"):
        return None
    is_long = len(found["first"]) > 7 and not text.endswith("000")
    if len(text) > 4 and not is_round and (about_codes(found) or about_orders(found)):
        return digits(text, locale) if found["rest"][:1] != "-" else None
    if (
        len(text) == 4
        and about_codes(found)
        and re.search(r"(?:is|:|then|[Ee]nter|[Uu]se) $", found.before)
    ):
        return digits(text, locale)
    return (
        digits(text, locale)
        if is_long or text == "911" or (len(text) > 3 and after_thing(found))
        else None
    )


@FIRST.add(r"(?<![\w-])[A-Z\d]++(?:-[A-Z\d]++)*+(?!\w|[.,:]\d)")
def known_code(found: Found) -> Reading:
    """A code whose parts would otherwise be read as years, units or ranges."""
    if quarters := re.fullmatch(r"([A-Z])(\d)-\1(\d)", found[0]):
        return " to ".join(
            f"{quarters[1]} {digits(n, found.locale)}" for n in quarters.groups()[1:]
        )
    is_code = re.match(r"(?!UTC|GMT|Q\d)[A-Z].*-", found[0]) or (
        found[0][0].isdigit() and after_code_word(found)
    )
    return letters_and_digits(found) if is_code else None


@LAST.add(r"(?<!\w)[A-Za-z\d]++(?!\.\d)")
def letters_and_digits(found: Found) -> Reading:
    runs, locale = re.findall(r"\d+|[A-Za-z]+", found[0]), found.locale
    numbers = [run for run in runs if run.isdecimal()]
    if not numbers or len(numbers) == len(runs):
        return None
    is_code = after_code_word(found) or len(runs) > 3 or max(map(len, numbers)) > 4
    has_prefix = len(runs[0]) > 1 and runs[0].isupper()

    def read(run: str) -> str:
        if run.isdecimal():
            one_by_one = is_code or (has_prefix and len(run) > 2 and not run.endswith("00"))
            return digits(run, locale) if one_by_one else in_pairs(run, locale)
        is_spelt = len(run) == 1 or (len(run) < 4 and (is_code or run.isupper()))
        return letters(run, locale) if is_spelt else run

    pause = ", " if is_code else " "
    groups = (re.findall(r"\d+|[A-Za-z]+", group) for group in found[0].split("-"))
    return pause.join(" ".join(map(read, group)) for group in groups)


def telephone(text: str, locale: Locale) -> str:
    if re.fullmatch(r"(?:\+?1)?[2-9]\d{9}", text):
        text = f"{text[:-10]} {text[-10:-7]} {text[-7:-4]} {text[-4:]}"
    groups = re.findall(r"\d+", text.replace("(0)", " "))
    words = [digits(group, locale) for group in groups]
    if "800" in groups[:2] and len(groups) > 1 and groups[0] in ("1", "800"):
        words[groups.index("800")] = whole("800", locale)
    said = "plus " * text.startswith("+") + ", ".join(words)
    return said.replace("zero", "oh") if locale.british else said
