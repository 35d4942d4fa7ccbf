"""Signs between and before numbers: operators, powers, ranges, scores and negatives."""

import re
import unicodedata

from omni_ray.text.normalise.draft import (
    Found,
    Reading,
    Rules,
    ahead,
    any_of,
    behind,
    nearby,
    table,
)
from omni_ray.text.normalise.english.grammar import (
    MONTH_NAMES,
    NUMBER,
    SIGN,
    beside_sign,
    in_equation,
    number,
)
from omni_ray.text.normalise.numerals import END, START, letters, spell

SYMBOLS = table("""
    * × ∗ ⋅: times; ** ^: to the power of; <: less than; >: greater than;
    <= ≤: less than or equal to; >= ≥: greater than or equal to; != ≠: is not equal to;
    = ==: equals; +: plus; −: minus; ÷: divided by; ± +/-: plus or minus; ≈: is approximately;
    √: the square root of; ∛: the cube root of; ∞: infinity; &: and; @: at; %: percent; §: section;
    №: number; °: degrees; ©: copyright; ® ™:; -> =>: to
""")
COMPARISONS = ("<", ">", "<=", ">=", "≤", "≥")
POWERS = {"2": "squared", "3": "cubed"}
_MONTH = "|".join(name[:3] for name in MONTH_NAMES)
_VARIABLE = r"(?<![A-Za-z'’])[a-z]"

after_operand = behind(rf"[\d)²³%πα-ω]|{_VARIABLE}")
after_variable, before_variable = behind(_VARIABLE), ahead(r"[b-z](?![a-z'’])|\(")
before_operator, before_word = (
    ahead(rf"[²³^]|(?:{SIGN}|-) ?[a-z]\b|= "),
    ahead(r"[a-z]{3}|[<>+]?[$\d]"),
)
after_low_end = behind(
    rf"(?<![\w.])\d[\d.,:/]*(?: ?(?:[ap]\.?m\.?|[%°¼-¾]|°[CF]|(?:{_MONTH})\w*)|[a-z]{{1,3}})?"
    rf"|noon|\b[¼-¾]"
)
before_high_end = ahead(rf"[-$€£¥₹'’]?\.?\d|[¼-¾]|(?-i:{_MONTH})\w*\.? \d|noon|midnight")
after_rate = behind(r"[$€£][\d.,]+|\d ?(?:m?l|[mk]?g|kwh|kcal)")
about_menus = nearby("go to|click|select|open|choose|navigate|tap|menu|settings|file")
after_between = behind(r"\bbetween \S+(?: [ap]\.?m\.?)?")
about_games = nearby(
    r"w[oi]n|wins|lost|los[es]|beat|dr[ae]w|scored?|lead|led|victory|defeat|ended|finished"
)

SIGNS = Rules()  # which need to see the numbers around them, and so go early
RULES = Rules()


@SIGNS.add(rf"{START}(?P<mantissa>\d(?:\.\d+)?)[eE](?P<sign>[-+])?(?P<power>\d\d?){END}")
def scientific(found: Found) -> Reading:
    power = "minus " * (found["sign"] == "-") + spell(int(found["power"]), found.locale)
    return f"{number(found['mantissa'], found.locale)} times ten to the power of {power}"


@SIGNS.add(rf"{START}(?<!-)(?P<ours>\d{{1,3}})(?P<dash>[-–])(?P<theirs>\d{{1,3}}){END}(?![-%])")
def score(found: Found) -> Reading:
    ours, theirs, locale = int(found["ours"]), int(found["theirs"]), found.locale
    if in_equation(found):
        return None
    if ours == theirs == 50:
        return "fifty fifty"
    if not (locale.british and about_games(found)):
        return None
    return " ".join(spell(goals, locale) if goals else "nil" for goals in (ours, theirs))


@RULES.add(r"(?<!-)[-–—~](?![->])")
def dash(found: Found) -> Reading:
    before, after = found.before, found.after
    is_spaced, touches = before[-1:] == " " == after[:1], before[-1:] not in " (=[,:"
    if found[0] != "~" and after_operand(found) and (touches or is_spaced):
        has_variable = after_variable(found) or before_variable(found)
        is_algebra = has_variable and is_spaced and found[0] == "-"
        has_right = before_variable(found) or before_high_end(found)
        if has_right and (in_equation(found) or is_algebra or re.search(r"\b[xyn]$", before)):
            return "minus"
    if (touches or is_spaced) and after_low_end(found) and before_high_end(found):
        if after_between(found):
            return "and"
        sides = re.search(r"(?<!\S)(\d{1,9}) - (\d{1,9})(?:[.?]|$| is\b)", f"{before}-{after}")
        is_descending = sides and int(sides[1]) > int(sides[2]) and not about_games(found)
        return "minus" if is_descending else None if found[0] == "—" and is_spaced else "to"
    if found[0] == "~":
        return "about" if before_high_end(found) else ""
    is_negative = (
        found[0] != "—" and not touches and re.match(r"[$€£¥]?\.?\d|[a-z]\b(?= [-+=])", after)
    )
    return "minus" if is_negative else None


@RULES.add(r"(?:\^|\*\*) ?(?P<plain>[23])(?!\w|\.\d)|(?<=\S)(?P<raised>[⁻⁺]?[⁰¹²³⁴-⁹]{1,6}|ⁿ)")
def power(found: Found) -> Reading:
    text = found["plain"] or unicodedata.normalize("NFKC", found["raised"]).lstrip("+")
    digits = text.lstrip("−")
    words = "minus " * (digits != text) + (text if text == "n" else number(digits, found.locale))
    return POWERS.get(text, f"to the power of {words}")


@RULES.add(r"[₀-₉]{1,6}")
def subscript(found: Found) -> Reading:
    return number(unicodedata.normalize("NFKC", found[0]), found.locale)


@RULES.add(r"(?<=\^)-")
def negative_power(found: Found) -> Reading:
    return "minus"


@RULES.add(
    rf"{START}{NUMBER}(?P<sign>[x×]|!(?= ?=))(?!\w)|(?<!\w)(?P<first>x)(?=\d{{1,2}}\b)(?!86|64)"
)
def multiple(found: Found) -> Reading:
    if found["sign"] == "!":
        return {"sign": "factorial"}
    is_algebra = (
        in_equation(found) or found.after[:1] in ("^", "²", "³") or found.after[:3] == " - "
    )
    return None if is_algebra and found["sign"] != "×" else {"sign": "times", "first": "times"}


@RULES.add(r"(?<![\w/])(?:[A-Z]/[A-Z]|i/o|y/n|a/[bc])(?![\w/])")
def pair_of_letters(found: Found) -> Reading:
    """Such as "I/O" and "A/B", which divide nothing."""
    return None if in_equation(found) else letters(found[0].replace("/", ""), found.locale)


@RULES.add(r"/|(?<= )·(?= )")
def division(found: Found) -> Reading:
    if found[0] == "/" and after_rate(found) and found.after[:1].isdigit():
        return "per"
    if not (after_operand(found) and (before_variable(found) or before_high_end(found))):
        return None
    if found[0] == "·":
        return "times"
    if before_variable(found):
        return "over"
    is_spaced = found.before[-1] == " "
    return "divided by" if is_spaced or in_equation(found) else "slash"


@RULES.add(r"(?<![\w'’])(?:[aA]\b(?![-'’.]\w)|(?P<function>[fgh])(?=\([a-z\d]\)))")
def variable(found: Found) -> Reading:
    if found["function"]:
        return f"{found[0]} of"
    is_variable = before_operator(found) or (beside_sign(found) and not before_word(found))
    return letters("a", found.locale) if is_variable else None


@RULES.add(r"(?<![Ͱ-Ͽἀ-῿])[Α-ΡΣ-Ωα-ω](?![Ͱ-Ͽἀ-῿])")
def greek_letter(found: Found) -> Reading:
    name = unicodedata.name(found[0]).split()[-1].lower()
    return {"lamda": "lambda", "xi": "zai"}.get(name, name)


@RULES.add(any_of(SYMBOLS))
def symbol(found: Found) -> Reading:
    words = SYMBOLS[found[0]]
    if found[0] in "<>" and not (
        found.before[-1:] == " " == found.after[:1]
        or before_high_end(found)
        or (after_variable(found) and before_variable(found))
    ):
        return ""  # an angle bracket
    if found[0] == ">" and about_menus(found) and re.match(" [A-Z][a-z]", found.after):
        return ","
    if found[0] == "≈" and not after_operand(found):
        return "approximately"
    if found[0] in "√∛" and found.before.lower().endswith("the "):
        return words.removeprefix("the ")
    return f"is {words}" if found[0] in COMPARISONS and after_operand(found) else words
