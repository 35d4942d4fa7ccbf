"""Last words that leave a sentence open, however final they sounded."""

import re
from enum import Enum, auto


class Opening(Enum):
    NONE = auto()
    MAYBE = auto()  # "I'd like to" is seldom a whole turn
    SURELY = auto()  # "my number is" never is


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# By language: fillers, conjunctions, determiners, and a subject with its contracted verb.
NEVER_LAST = {
    "en": _words(
        "um uh uhm er erm and but or nor because if unless although whereas whether than "
        "a an the my your our their its every very mr mrs i'm i'd i'll i've it's that's there's "
        "we're we'd we'll we've you're you'd you'll you've they're they'd they'll they've "
        "he's he'd he'll she's she'd she'll"
    ),
    "de": _words("äh ähm und aber weil dass"),
    "es": _words("y pero porque el los las"),
    "fr": _words("euh et mais que un une des"),
    "it": _words("ehm e ma il gli"),
    "nl": _words("ehm en omdat de"),
    "pt": _words("e mas os as"),
}
# The rest is English. "In" and "on" are left out, since they end so many verbs.
PREPOSITIONS = _words(
    "to for from with at of about into as between among against despite during onto per "
    "toward towards until upon via"
)
NEED_AN_OBJECT = _words("need want get be like tell give called named i we they he she")
COPULAS = _words("is are was were")
SUBJECTS = _words("i you he she it we they that this there one")
QUESTION_WORDS = _words("what which who whom whose where when why how whatever")
OPENERS = re.compile(
    r"well|so|actually|hmm+|i (mean|think)|let me (see|think|check)|let's see|(what|how) about"
    r"|(can|could|would|do) (you|i)( please| have)?|(is|are) there|how (much|long) (is|does)"
)
DRAWL = re.compile(r"^(u)+([hm])+$")  # "ummm"
DIGIT_WORDS = _words("oh zero one two three four five six seven eight nine")
# A number's name, the fewest digits that it may have, and the usual count.
NUMBER_LENGTHS = (
    (re.compile(r"\bcard number\b"), 13, 15),
    (
        re.compile(r"\b(phone|telephone|mobile|cell|my|your) number|\b(call|reach) me (on|at)"),
        7,
        10,
    ),
)
FEWEST_DIGITS = 3  # or it is a quantity


def opening(text: str, language: str, question: str = "") -> Opening:
    """How open a transcript's last sentence is. `question` is what the speaker was last told."""
    sentence = re.split(r"(?<=[.?!])\s+(?=[A-Z])", text.replace("\u2019", "'"))[-1]
    written = re.findall(r"\w+(?:['-]\w+)*", sentence)
    words = [DRAWL.sub(r"\1\2", word.lower()) for word in written]
    if not words:
        return Opening.NONE
    is_name = len(words) > 1 and written[-1].isupper()  # "plan A", "the ER"
    if words[-1] in NEVER_LAST.get(language, ()) and not is_name:
        return Opening.SURELY
    if language != "en":
        return Opening.NONE
    if (digits := _last_digits(words)) >= FEWEST_DIGITS:
        return _number_opening(digits, text.lower(), question.lower())
    return _clause_opening(words)


def _clause_opening(words: list[str]) -> Opening:
    *earlier, last = words
    if OPENERS.fullmatch(" ".join(words)):
        return Opening.MAYBE
    # A question word is the missing object: "what is it for?", "I know where the shop is".
    if any(word.partition("'")[0] in QUESTION_WORDS for word in earlier):
        return Opening.NONE
    if last in COPULAS and earlier and earlier[-1] not in SUBJECTS:
        return Opening.SURELY
    return Opening.MAYBE if last in PREPOSITIONS | NEED_AN_OBJECT else Opening.NONE


def _last_digits(words: list[str]) -> int:
    """How many digits the words end with, as figures or spelt out."""
    count = 0
    for part in reversed("-".join(words).split("-")):
        if not (part.isdecimal() or part in DIGIT_WORDS):
            break
        count += len(part) if part.isdecimal() else 1
    return count


def _number_opening(digits: int, text: str, question: str) -> Opening:
    for name, fewest, usual in NUMBER_LENGTHS:
        if name.search(text) or name.search(question):
            if digits < fewest:
                return Opening.SURELY
            return Opening.MAYBE if digits < usual else Opening.NONE
    return Opening.NONE
