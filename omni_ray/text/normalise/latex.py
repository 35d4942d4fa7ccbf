"""Reads simple LaTeX aloud. Languages other than English get the signs, which espeak can say."""

import re
import unicodedata
from collections import deque

from omni_ray.text.normalise.draft import ClauseDraft, Found, Reading, Rule, Rules, table
from omni_ray.text.normalise.languages import rules_for
from omni_ray.text.normalise.locales import Locale
from omni_ray.text.normalise.markup import audible
from omni_ray.text.normalise.numerals import letters

SIGNS = table(r"""
    \times \cdot \ast *: ×; \div: ÷; \pm: ±; \le \leq: ≤; \ge \geq: ≥;
    \ne \neq: ≠; \lt: <; \gt: >;
    \approx \sim \simeq: ≈; \infty: ∞; \%: %; \$: $; \degree \circ: °; -: −; \sum: ∑; \int: ∫
""")
WORDS = table(r"""
    \sin: sine; \cos: cosine; \tan: tangent; \ln: natural log; \log: log; \exp: exp; \min: min;
    \max: max; \lim: the limit; \sum: the sum; \prod: the product; \int: the integral;
    \to \rightarrow: approaches; \Rightarrow \implies: implies; \iff: if and only if; \in: in;
    \partial: partial; \nabla: del; \cup: union; \cap: intersect; \subset \subseteq: subset of;
    \forall: for all; \exists: there exists; \equiv: is equivalent to; \propto: is proportional to;
    \ldots \dots \cdots: and so on; \angle: angle; \mid: given; \hbar: h bar;
    \circ \degree: degrees; !: factorial; ' \prime: prime; /: over; \xi: zai
""")
GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
GREEK += "upsilon phi chi psi omega"
ACCENTS = {r"\hat": "hat", r"\bar": "bar", r"\overline": "bar", r"\tilde": "tilde"}
POWERS = {"2": "squared", "3": "cubed", "degrees": "degrees", "prime": "prime"}
TEXT = r"\\(?:text\w*|mathrm|operatorname|mbox)\{([^{}]*)\}"
TOKEN = re.compile(
    rf"{TEXT}|\\(?:begin|end|label|tag)\{{[^{{}}]*\}}|\\[A-Za-z]+|\\.|\d+(?:[.,]\d+|\{{,\}}\d+)*"
    r"|sin|cos|tan|log|\S"
)
DEEPEST = 20  # braces within braces

# Pandoc's rule tells "$x$" from prices: no space inside the signs, and no digit after the last.
DOLLARS = r"(?<![\\\w$])\$(?=[^\s$])(?:[^$\\]|\\.){1,300}+(?<!\s)\$(?![\w$])"
DELIMITED = rf"\$\$[^$]{{1,400}}\$\$|\\\(.{{1,400}}?\\\)|\\\[.{{1,400}}?\\\]|{DOLLARS}"
SPACED_DOLLARS = r"(?<![\\\w$])\$ [^$\\=^]{0,100}[\\=^][^$]{0,200} \$(?![\w$]| \d)"
BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
COMMANDS = {*SIGNS, *WORDS, r"\frac", r"\dfrac", r"\sqrt", r"\boxed", r"\text", r"\begin", r"\end"}
COMMANDS |= {f"\\{form}" for name in GREEK.split() for form in (name, name.title())}
# Two words in a row, or a price and then a word.
PROSE = re.compile(
    r"(?<![\\{\w])(?:[A-Za-z]{2,} [A-Za-z]{2,}|[A-Za-z]{4,}:? )|^\$[\d.,]+[kKM]?,? [A-Za-z]{2,}"
)

# Keeps the m of "2m" from being read as metres.
VARIABLE = Rule(re.compile(r"(?<=\d )[A-Za-z](?![\w-])"), lambda found: found[0])

RULES = Rules()


@RULES.add(r"\A(?!.*\\[(\[])[^$]*\\[^$]*\Z")
def line_of_a_block(found: Found) -> Reading:
    """A formula whose delimiters are on other lines."""
    is_math = COMMANDS.intersection(re.findall(r"\\[A-Za-z]+", found[0])) and not _is_prose(
        found[0]
    )
    return _read(found[0], found) if is_math else None


@RULES.add(rf"(?s){DELIMITED}|{SPACED_DOLLARS}|\$\$(?<!\S..)(?=\s*$)")
def delimited(found: Found) -> Reading:
    if (
        found[0][0] == "$"
        and not re.match(r"\$(?:\$|[A-Za-z]+ ?[=\\])", found[0])
        and _is_prose(found[0])
    ):
        return None
    return _read(found[0].strip("$"), found)


@RULES.add(
    rf"(?<![:\\])(?P<name>\\[A-Za-z]++)(?!\\\w{{3}})(?:\[\d\])?"
    rf"(?:[_^]?{BRACES}|[_^]\w)*+|\b\w[_^]{BRACES}"
)
def bare_command(found: Found) -> Reading:
    return _read(found[0], found) if found["name"] in {*COMMANDS, ""} else None


def _is_prose(text: str) -> bool:
    return bool(PROSE.search(re.sub(TEXT, "", text)))


def _read(source: str, found: Found) -> str:
    """The formula becomes words, digits and signs, which the language's own rules then read."""
    text = _Parser(source, found.locale).group()
    draft = ClauseDraft(audible(text).replace(" ,", ","), found.locale, context="= ")
    if not re.search(r"\\(?:text|mathrm|[, ])", source):  # with which units are set
        draft.apply([VARIABLE])
    draft.apply(rules_for(found.locale))
    return " ".join(word.spoken for word in draft.words())


class _Parser:
    def __init__(self, source: str, locale: Locale) -> None:
        self._tokens = deque(found[0] for found in TOKEN.finditer(source))
        self._locale, self._english = locale, locale.language == "en"

    def group(self, depth: int = 0, closer: str = "") -> str:
        parts = []
        while self._tokens and self._tokens[0] != closer:
            parts.append(self._item(depth))
        self._takes(closer)
        return " ".join(filter(None, parts))

    def _takes(self, token: str) -> bool:
        return bool(self._tokens and self._tokens[0] == token and self._tokens.popleft())

    def _argument(self, depth: int) -> str:
        return self._item(depth + 1) if self._tokens else ""

    def _item(self, depth: int) -> str:
        token = self._tokens.popleft()
        if depth > DEEPEST:
            return ""
        if token == "{":
            return self.group(depth + 1, "}")
        if token in (r"\frac", r"\dfrac", r"\tfrac"):
            top, bottom = self._argument(depth), self._argument(depth)
            if re.fullmatch(r"\d{1,2} (?:[2-9]|10)", f"{top} {bottom}") and int(top) < int(bottom):
                return f"{top}⁄{bottom}"
            return f"{top} {'over' if self._english else '÷'} {bottom}"
        if token == r"\sqrt":
            index = self.group(depth + 1, "]") if self._takes("[") else "2"
            sign = {"2": "√", "3": "∛"}.get(index, f"the {index}th root of")
            return f"{sign if self._english else '√'} {self._argument(depth)}"
        if token == "^":
            power = self._argument(depth)
            return POWERS[power] if self._english and power in POWERS else f"^ {power}"
        return self._in_english(token, depth) if self._english else _symbol(token)

    def _in_english(self, token: str, depth: int) -> str:
        if token == ")" and self._tokens and self._tokens[0] == "^":
            return ","  # the power is of all that came before
        if token == "_":
            return f"sub {self._argument(depth)}"
        if token in ACCENTS:
            return f"{self._argument(depth)} {ACCENTS[token]}"
        if token == r"\binom":
            return f"{self._argument(depth)} choose {self._argument(depth)}"
        if token in (r"\sum", r"\prod", r"\int", r"\lim") and self._takes("_"):
            low = f"{'as' if token.endswith('lim') else 'from'} {self._argument(depth)}"
            high = f"to {self._argument(depth)}" if self._takes("^") else ""
            return f"{WORDS[token]} {low} {high} of"
        if token in (r"\log", "log") and self._takes("_"):
            return f"log base {self._argument(depth)} of"
        if token in "fghOP" and self._takes("("):
            return f"{token} of"
        if token in "aA":
            return letters(token, self._locale)
        if (name := token[1:].removeprefix("var").lower()) in GREEK.split():
            return WORDS.get(token, name)
        return WORDS.get(token) or WORDS.get(f"\\{token}") or _symbol(token)


def _symbol(token: str) -> str:
    if text := re.fullmatch(TEXT, token):
        return text[1]
    if (name := token[1:].removeprefix("var").lower()) in GREEK.split():
        return unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}")
    if token in (r"\sin", r"\cos", r"\tan", r"\log", r"\ln", r"\lim"):
        return token[1:]
    is_layout = token[0] in "\\{}()[]&_|~$"
    return SIGNS.get(token, "" if is_layout else token.replace("{,}", ","))
