"""Shows what the text front end makes of a text."""

from omni_ray.config import LexiconConfig
from omni_ray.text import pauses
from omni_ray.text.lexicon import PronunciationLexicon
from omni_ray.text.reading import TextReader
from omni_ray.text.words import Reading

NAMES = {pauses.ITEM: "ITEM", pauses.PARAGRAPH: "PARAGRAPH", pauses.HEADING: "HEADING"}


def read(*pieces, lexicon=None, locale="en_US", **options):
    entries = LexiconConfig.model_validate(lexicon or {}).root
    reader = TextReader(Reading(locale, lexicon=PronunciationLexicon(entries), **options))
    return [*(c for piece in pieces for c in reader.feed(piece)), *reader.feed("", final=True)]


def script(text, **options):
    """The spoken text, with each break's seconds and each pause longer than a sentence's."""
    parts = []
    for clause in read(text, **options):
        pause = f"({clause.pause.seconds:g})" if clause.pause.explicit else NAMES.get(clause.pause)
        parts += [pause, clause.text]
    return " ".join(filter(None, parts))


def words(text, **options):
    return [tuple(filter(None, word)) for clause in read(text, **options) for word in clause.words]
