"""The words of a clause as they are said: the normaliser's, unless SSML or the lexicon says."""

import asyncio
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from omni_ray.messages import ReadingOptions
from omni_ray.text.lexicon import PronunciationLexicon, lexicon_from
from omni_ray.text.normalise.foreign import sayable
from omni_ray.text.normalise.locales import parse_locale
from omni_ray.text.scripts import starts_unspaced
from omni_ray.text.spoken import AUTO, guess_locale, say_as, spoken_words
from omni_ray.text.ssml import SpokenSpan

CONTEXT = 200  # characters before a clause that the normaliser sees
LONGEST_WORD = 500  # spoken letters; a long alias becomes several words, for clauses to end at
# A span waits in its clause as a made-up name, so that the words around it keep their context.
STAND_IN = re.compile("Zqx[a-j]+xqz")
BRACKETED = re.compile(r"\[[\w-]{1,20}\](?!\()|</?[a-z]{1,20}>")
# Stage directions, which a voice that cannot make the sound should not read out.
SOUND = re.compile(
    r"\[(?:accent|breath|clucking|cough|hissing|laughter|lipsmack|mn|noise|quick_breath|sigh"
    r"|vocalized-noise)\]",
    re.IGNORECASE,
)
POSSESSIVE = re.compile(r"['’][sS]\W*")


class Word(NamedTuple):
    written: str
    spoken: str
    ipa: str = ""  # replaces the letters of `spoken`, for a voice that takes phonemes

    @property
    def is_timed(self) -> bool:
        """Whether it is more than punctuation."""
        return any(map(str.isalnum, self.written + self.spoken)) and bool(self.written)


@dataclass(frozen=True)
class Reading:
    """How one voice reads one request's text."""

    locale: str = AUTO  # which guesses from the text, for a voice of many languages
    normalise: bool = True
    lexicon: PronunciationLexicon = field(default_factory=lambda: lexicon_from(None))
    model_tags: frozenset[str] = frozenset()  # that stay in the spoken text, such as "[breath]"

    @classmethod
    async def of(
        cls, options: ReadingOptions, locale: str = AUTO, model_tags: Iterable[str] = ()
    ) -> "Reading":
        reading = cls(locale, options.normalise, model_tags=frozenset(model_tags))
        if not options.lexicon:
            return reading
        # The first request with a large lexicon would block the event loop.
        return replace(reading, lexicon=await asyncio.to_thread(lexicon_from, options.lexicon))


def spoken_text(words: Iterable[Word]) -> str:
    return " ".join(word.spoken for word in words if word.spoken)


def is_foreign(words: Iterable[Word], locale: str) -> bool:
    """Whether the words are all in a script that the voice can only transliterate or skip."""
    answers = []
    for word in words:
        if letters := _letters(word.written):
            fallback = _letters(sayable(word.written, parse_locale(locale)))
            has_own_reading = word.ipa or _letters(word.spoken) - letters - fallback
            answers.append(not (letters & fallback or has_own_reading))
    return bool(answers) and all(answers)


def _letters(text: str) -> set[str]:
    return set(filter(str.isalpha, unicodedata.normalize("NFKC", text)))


class WordReader:
    """Reads one text's clauses in order."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._context = ""
        self._spans: dict[str, SpokenSpan] = {}  # by stand-in, until their clause is read
        self._stand_ins = 0

    def stand_in(self, span: SpokenSpan) -> str:
        """The word to put in a clause in this span's place."""
        self._stand_ins += 1
        name = f"Zqx{''.join(chr(ord('a') + int(digit)) for digit in str(self._stand_ins))}xqz"
        self._spans[name] = span
        return name

    def read(self, clause: str) -> list[Word]:
        """Empty if the clause has nothing to say."""
        words = self._words(clause, self._reading.lexicon)
        for name in STAND_IN.findall(clause):
            self._spans.pop(name, None)  # it was within markup
        self._context = f"{self._context} {' '.join(w.written for w in words)}"[-CONTEXT:]
        return words if any(word.is_timed or word.ipa or word.spoken for word in words) else []

    def _words(self, text: str, lexicon: PronunciationLexicon) -> list[Word]:
        text = BRACKETED.sub(self._bracketed, unicodedata.normalize("NFC", text))
        normalised = self._normalised(text)
        line = " ".join(word.written for word in normalised)
        whole, at = {}, 0
        for word in normalised:
            whole[at, at + len(word.written)] = word
            at += len(word.written) + 1
        words: list[Word] = []

        def add(start: int, following: Sequence[Word]) -> None:
            if words and following and start and line[start - 1] != " ":
                following = [*_attached(words.pop(), following[0]), *following[1:]]
            words.extend(following)

        at = 0
        for start, end, span in [*self._overrides(line, lexicon), (len(line), len(line), None)]:
            for part in re.compile(r"\S+").finditer(line, at, start):
                add(part.start(), [whole.get(part.span()) or self._remainder(part[0])])
            if span:
                add(start, self._span_words(span))
            at = end
        return words

    def _normalised(self, text: str) -> list[Word]:
        text = text.replace("&", "&amp;")  # its entities have been decoded, and once is enough
        locale, normalise = self._reading.locale, self._reading.normalise
        if words := spoken_words(text, locale=locale, normalise=normalise, context=self._context):
            if normalise or locale == AUTO:
                return [Word(*word) for word in words]
            # Even so, espeak must not name the letters of another script.
            return [Word(it.written, sayable(it.spoken, parse_locale(locale))) for it in words]
        # A script that the voice cannot read, which the lexicon may still know.
        return [Word(word.written, "") for word in spoken_words(text, normalise=False)]

    def _bracketed(self, found: re.Match[str]) -> str:
        if found[0] in self._reading.model_tags:
            return self.stand_in(SpokenSpan(found[0]))
        return " " if SOUND.fullmatch(found[0]) else found[0]

    def _overrides(
        self, line: str, lexicon: PronunciationLexicon
    ) -> Iterator[tuple[int, int, SpokenSpan]]:
        """The spans and the lexicon's phrases in order, each with its start and end."""
        at = 0
        for found in [*STAND_IN.finditer(line), None]:
            for start, end, said in lexicon.matches(
                line, at, found.start() if found else len(line)
            ):
                yield start, end, SpokenSpan(line[start:end], said.say, said.ipa or "")
            if found:
                at = found.end()
                if span := self._spans.pop(found[0], None):
                    yield found.start(), at, span

    def _remainder(self, written: str) -> Word:
        """What is left of a word beside a span: punctuation, "'s", or the "-4" of "GPT-4"."""
        letters = re.sub(r"^\W+", "", written)
        if not letters or POSSESSIVE.fullmatch(written):
            return Word(written, written)
        signs = written.removesuffix(letters)
        return Word(written, signs + spoken_text(self._normalised(letters)))

    def _span_words(self, span: SpokenSpan) -> list[Word]:
        """One for each written word, with its share of the spoken ones."""
        if span.written in self._reading.model_tags:
            return [Word(span.written, span.written)]
        text = span.written if span.alias is None else span.alias
        if span.interpret_as:
            locale: str | None = self._reading.locale
            if locale == AUTO:
                locale = guess_locale(f"{self._context} {text}")
            text = say_as(text, span.interpret_as, span.format, locale)
        said = spoken_text(self._words(STAND_IN.sub("", text), lexicon_from(None)))
        written, sounds = span.written.split() or [""], span.ipa.strip("/[] ").split()
        if sounds and len(sounds) < len(written):
            written = [span.written]  # nothing says where its words' sounds divide
        written += [""] * ((len(said) + len(span.ipa)) // LONGEST_WORD)
        shares = (_shares(parts, len(written)) for parts in (said.split(), sounds))
        return [Word(*parts) for parts in zip(written, *shares, strict=True)]


def _shares(parts: Sequence[str], count: int) -> list[str]:
    edges = [-(-len(parts) * number // count) for number in range(count + 1)]
    return [" ".join(parts[start:end]) for start, end in pairwise(edges)]


def _attached(first: Word, second: Word) -> list[Word]:
    """Two parts of one written word. Phonemes can be joined only to punctuation, or to "'s"."""
    ipa = first.ipa + second.ipa
    if len(first.spoken + second.spoken + ipa) > LONGEST_WORD:
        return [first, second]
    if first.ipa and POSSESSIVE.fullmatch(second.written):
        ipa += "ɪz" if ipa[-1] in "szʃʒʧʤ" else "s" if ipa[-1] in "ptkfθ" else "z"
    elif ipa and any(word.is_timed and not word.ipa for word in (first, second)):
        return [first, second]
    edge = first.spoken[-1:] + second.spoken[:1]
    gap = " " if len(edge) == 2 and edge.isalnum() and not starts_unspaced(edge) else ""
    return [Word(first.written + second.written, first.spoken + gap + second.spoken, ipa)]
