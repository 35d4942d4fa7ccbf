"""Removes what is written but never said: Markdown, HTML, citations and emoji."""

import re
import unicodedata

from omni_ray.text.normalise.draft import FIRST_PLACEHOLDER

TAGS = "a|b|br|code|div|em|h[1-6]|hr|i|img|li|ol|p|pre|span|strong|sub|sup|table|td|th|tr|u|ul"
# Between digits, or between spaces, a star or a tilde is a sign. Before a number, so is a tilde.
SIGN = r"(?<=[\d)])(?:\*\*?|~)(?=[\d(])|(?<=[^\s*] )(?:\*\*?|~)(?= [^\s*])|(?<!~)~(?=[$€£]?\d)"
MARKUP = [
    (re.compile(r"^\s*(?:```|~~~)\S*\s*$"), ""),  # a code fence
    (re.compile(r"^[\s|:=*_-]+$"), ""),  # a rule, also under a table's head
    (re.compile(r"^\s*(?:(?:#+|>+|[-+*•]|\[[ xX]\])\s+)+"), ""),
    (re.compile(r"""\]\((?:[^()\s]|\([^()\s]*\))*(?: "[^"]*")?\)"""), ""),  # a link's target
    (re.compile(rf"</?(?:{TAGS})(?:\s[^<>=]*=[^<>]*)?\s*/?>"), " "),
    (re.compile(r"(?<=[^\W_])_++(?=\w)|\\(?![$%&#])|(?<=\w)\[|\](?=[\w\[])"), " "),
    (re.compile(r"(?<=[\d%]) ?→ ?(?=[$€£]?\d)"), " – "),  # a change, read as a range
    (re.compile(r"(?<=\w)[*_`]* ?[→⇒➔➜] ?(?=[*_`]*\w)"), ", "),  # steps, or a path through menus
    (re.compile(r"^\s*\||\|\s*$"), ""),
    (re.compile(r"(?<!\s)\s*\|+"), ","),
    (re.compile(rf"({SIGN})|!(?=\[)|[*_`~\[\]\\]|(?<!\w)#++(?!\d|[A-Z]+-?\d)"), r"\1"),
]
RAISED = re.compile(r"<sup>([-−]?\d{1,6}|st|nd|rd|th)</sup>")
SUPERSCRIPTS = str.maketrans("0123456789-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻")
KEPT_SYMBOLS = "°©®™^℃℉№"

REFERENCES = r"\d{1,3}(?: ?[-–,;] ?\d{1,3})*"
CITATION = re.compile(
    r" ?(?:"
    r"\[\[?\^?\d{1,3}\]?\]\([^()\s]*\)"  # a number that links to its source
    r"|\[\^[\w-]{1,30}\]:?|\[\[\d{1,3}\]\]"
    r"|\[(?i:citation needed|cite_start|(?:cite|citation|source|ref|note|doc|web)s?[ :_]{0,2}\d"
    r"[^\[\]]{0,60})\]"
    r"|【\d[\d:, -]{0,20}】|【[^【】†]{0,40}†[^【】]{0,80}】"
    r"|\ue200[^\ue200\ue201]{0,200}\ue201|:?contentReference\[oaicite:\d+\]\{index=\d+\}"
    rf"|(?:(?<=[^\W\d]{{3}})|(?<=[.,;:”\"]))<sup>\[?{REFERENCES}\]?</sup>"
    r"|(?:(?<=[^\W\d]{4})|(?<=[.,;:”\"]))[⁰¹²³⁴-⁹]+(?:[,˒][⁰¹²³⁴-⁹]+)*(?!\w)|[†‡]"
    r")"
)
BRACKETED = re.compile(rf" ?\[{REFERENCES}(?:, pp?\. ?[\d–-]+)?\](?:[,–-]? ?\[{REFERENCES}\])*")
# After these, bracketed numbers are a list or an index, and are read.
BEFORE_LIST = re.compile(
    r"(?:=|\b(?:is|are|of|in|get|gives|returns|list|array|vector|interval)):?$"
)
BEFORE_INDEX = re.compile(r"(?:`\w*|(?<![\w'’])(?:[a-z]|arr|array|list|nums|items|args|argv))$")


def without_citations(text: str, context: str = "") -> str:
    def cited(found: re.Match[str]) -> str:
        before = (context + found.string[max(found.start() - 20, 0) : found.start()])[-20:]
        is_list = "," in found[0] and BEFORE_LIST.search(before)
        is_index = found[0][0] == "[" and BEFORE_INDEX.search(before)
        return found[0] if is_list or is_index or "[0" in found[0] else ""

    return BRACKETED.sub(cited, CITATION.sub("", text))


def without_markup(text: str) -> str:
    text = RAISED.sub(lambda found: found[1].translate(SUPERSCRIPTS), text)
    for pattern, replacement in MARKUP:
        text = pattern.sub(replacement, text)
    return audible(text)


def audible(text: str) -> str:
    """The text with single spaces, less its emoji and control characters."""
    return " ".join("".join(map(_audible, text)).split())


def _audible(character: str) -> str:
    if ord(character) >= FIRST_PLACEHOLDER:
        return character
    category = unicodedata.category(character)
    if category in ("Cf", "Me") or "\ufe00" <= character <= "\ufe0f":
        return ""  # joiners and selectors, which do not end a word
    silent = category[0] == "C" or category in ("So", "Sk") or "\u2190" <= character <= "\u21ff"
    return " " if silent and character not in KEPT_SYMBOLS else character
