"""Where a subtitler would break a sentence: into cues, and each cue into at most two lines."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from omni_ray.text.clauses import CLOSERS, closing_mark, ends_sentence
from omni_ray.text.marks import WORD
from omni_ray.text.spoken import is_abbreviation

LINE_WIDTH = 42  # a wide character, as of Chinese, counts twice
SHORT_CUE = 20  # a narrower piece of a sentence would only flash by

# The costs of a break, from best to worst.
AT_MARK, AT_CLAUSE, AT_PHRASE, ANYWHERE, IN_PHRASE, FORBIDDEN = 0, 3, 4, 8, 16, 1000
CUE_COST, UNEVEN_COST = 5, 0.12  # of one more cue, and of each column by which its lines differ
CUE_WEIGHT = 2  # a bad break hurts more between cues than between lines


class FunctionWords(NamedTuple):
    """Words that belong with what follows them."""

    conjunctions: frozenset[str] = frozenset()  # these begin a clause,
    prepositions: frozenset[str] = frozenset()  # these a phrase,
    others: frozenset[str] = frozenset()  # and these are articles, subjects and auxiliaries

    @classmethod
    def of(cls, *lists: str) -> "FunctionWords":
        return cls(*(frozenset(words.split()) for words in lists))


FUNCTION_WORDS = {
    "en": FunctionWords.of(
        "and but or nor because although though while when where which who whom whose that if "
        "unless until since whether than how what why",
        "to in on at for with from by into onto about after before between through during "
        "without against under within upon towards among as",
        "a an the of my your his its our their this these those every each no some any very i he "
        "she we they is are was were am be been has have had will would shall should can could "
        "may might must not",
    ),
    "de": FunctionWords.of(
        "und aber oder denn weil dass wenn ob obwohl während als sondern wie",
        "in im an am auf aus bei beim für mit nach von vom vor zu zum zur über unter durch ohne um",
        "der die das den dem des ein eine einen einem einer eines kein keine mein meine seine ihre "
        "diese dieser sehr",
    ),
    "es": FunctionWords.of(
        "y e o pero porque aunque cuando donde que si mientras como",
        "a al en con para por sin sobre desde hasta entre",
        "el la los las un una unos unas de del mi tu su sus se lo le no muy este esta ha han",
    ),
    "fr": FunctionWords.of(
        "et mais ou car donc parce quand où que qui dont si lorsque comme",
        "à au aux en dans avec pour par sans sur sous depuis entre",
        "le la les un une des de du mon ma mes son sa ses ce cette ces ne se je il elle ils on",
    ),
    "it": FunctionWords.of(
        "e ma o perché quando dove che se mentre come",
        "a al alla in nel nella con per su da dal tra fra",
        "il lo la i gli le un uno una di del della dei mio suo sua si non questo questa",
    ),
    "pt": FunctionWords.of(
        "e mas ou porque embora quando onde que se enquanto como",
        "em no na nos nas com para por pelo pela sem sobre desde até entre ao",
        "o a os as um uma de do da dos das meu minha seu sua não muito este esta",
    ),
}
HIRAGANA, KATAKANA = re.compile("[\u3041-\u309f]"), re.compile("[\u30a0-\u30ff]")
YEAR = re.compile(r"1\d{3}|20\d\d")


def width(text: str) -> int:
    """The columns that a text takes on screen."""
    shown = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in shown)


def is_last_word(word: str) -> bool:
    """Whether a sentence ends with it. An abbreviation's full stop is its own."""
    return ends_sentence(word) and not is_abbreviation(word.strip().rstrip(CLOSERS))


def has_comma(word: str) -> bool:
    """Whether a comma or the like follows it."""
    return bool(closing_mark(word)) and not ends_sentence(word)


class CueLayout:
    """A sentence's words, each with the space before it. `indent` is the width of a label."""

    def __init__(self, words: Sequence[str], language: str | None, indent: int = 0) -> None:
        known = FUNCTION_WORDS.get(language, FunctionWords()) if language else _likeliest(words)
        self._words, self._indent = words, indent
        self._ends = [0, *accumulate(map(width, words))]
        # Where a line that begins with each word begins: after its space.
        self._starts = [self._ends[n + 1] - width(word.lstrip()) for n, word in enumerate(words)]
        self._costs = [0, *(_break_cost(*pair, known) for pair in pairwise(words))]

    def cues(self, too_slow: Callable[[int, int], bool]) -> list[int]:
        """The words that begin a new cue. `too_slow` rules out the words from one up to another."""
        totals, firsts = [0.0], [0]  # of the best cues for the words before each
        for last in range(1, len(self._words) + 1):
            options = [(totals[last - 1] + self._cue_cost(last - 1, last, 0), last - 1)]
            for first in range(last - 2, -1, -1):
                if too_slow(first, last) or not (lines := self.lines(first, last)):
                    break
                options.append((totals[first] + self._cue_cost(first, last, lines[0]), first))
            total, first = min(options)
            totals.append(total)
            firsts.append(first)
        cuts = [firsts[-1]]
        while cuts[-1]:
            cuts.append(firsts[cuts[-1]])
        return cuts[-2::-1]

    def lines(self, first: int, last: int) -> tuple[float, int] | None:
        """The cost of these words as a cue, and where its first line ends. None if too wide."""
        left, right = self._starts[first] - self._indent, self._ends[last]
        if right - left <= LINE_WIDTH:
            return 0, last
        earliest = bisect_left(self._starts, right - LINE_WIDTH, first + 1, last)
        too_late = bisect_right(self._ends, left + LINE_WIDTH, first + 1, last)

        def cost(cut: int) -> float:
            uneven = abs((self._ends[cut] - left) - (right - self._starts[cut]))
            return self._costs[cut] + UNEVEN_COST * uneven

        return min(((cost(cut), cut) for cut in range(earliest, too_late)), default=None)

    def filled_line(self, first: int) -> int:
        """Where a line that begins at this word ends, if it takes all that it can."""
        limit = self._starts[first] - self._indent + LINE_WIDTH
        return max(bisect_right(self._ends, limit) - 1, first + 1)

    def _cue_cost(self, first: int, last: int, lines_cost: float) -> float:
        shortfall = max(SHORT_CUE - (self._ends[last] - self._starts[first]), 0)
        return CUE_COST + CUE_WEIGHT * self._costs[first] + lines_cost + shortfall


def wrap(text: str, language: str | None, indent: int = 0) -> list[str]:
    """A cue's lines. There are more than two only if the text is too long for one cue."""
    text = " ".join(text.split())
    words = [text[a:b] for a, b in pairwise([0, *(word.end() for word in WORD.finditer(text))])]
    layout, edges = CueLayout(words, language, indent), [0]
    while edges[-1] < len(words):
        best = layout.lines(edges[-1], len(words)) if len(edges) == 1 else None
        edges += [best[1], len(words)] if best else [layout.filled_line(edges[-1])]
    return ["".join(words[a:b]).strip() for a, b in pairwise(edges) if a < b]


def _likeliest(words: Sequence[str]) -> FunctionWords:
    """For a model that names no language: the list that has the most of these words."""
    said = {word.strip().lower() for word in words}
    return max(FUNCTION_WORDS.values(), key=lambda known: sum(len(said & kind) for kind in known))


def _break_cost(before: str, after: str, known: FunctionWords) -> float:
    spaced, before, after = after[:1].isspace(), before.strip(), after.strip()
    if not before or not any(map(str.isalnum, after)):
        return FORBIDDEN  # no line begins with a mark, such as the " ?" of French
    if is_last_word(before) or has_comma(before):
        return AT_MARK
    if not spaced:
        return _unspaced_cost(before[-1], after[0])
    in_name = before[0].isupper() and after[0].isupper() and after != "I"
    leads = any(before.lower() in words for words in known)
    ends_date = YEAR.fullmatch(before) and after.lower() in known.conjunctions | known.prepositions
    if in_name or leads or (before[-1].isdigit() and not ends_date) or is_abbreviation(before):
        return IN_PHRASE
    if after.lower() in known.conjunctions:
        return AT_CLAUSE
    return AT_PHRASE if after.lower() in known.prepositions else ANYWHERE


def _unspaced_cost(before: str, after: str) -> float:
    """A Japanese phrase ends with its particles and endings, which are in hiragana."""
    if HIRAGANA.match(after) or (KATAKANA.match(before) and KATAKANA.match(after)):
        return IN_PHRASE
    return AT_PHRASE if HIRAGANA.match(before) else ANYWHERE
