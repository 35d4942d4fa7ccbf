"""Chooses the samples to run: `--language` and `--limit`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from omni_ray.cli.eval.lists import language_code
from omni_ray.errors import OmniError


@dataclass(frozen=True, kw_only=True)
class SpokenText:
    """A sample whose speech is scored against a text."""

    id: str
    text: str
    language: str  # empty if the set does not say
    subset: str = ""  # each has its own score

    @property
    def group(self) -> str:
        """What it is scored with. That has one language, so words and characters never mix."""
        return f"{self.language}/{self.subset}" if self.subset else self.language


T = TypeVar("T")
Spoken = TypeVar("Spoken", bound=SpokenText)


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many items, evenly spaced."""
    count = min(len(items), most)
    return [items[number * len(items) // count] for number in range(count)]


def in_language(samples: Sequence[Spoken], tag: str) -> list[Spoken]:
    """The samples in a language, or all if `tag` is empty. One that names none is taken to fit."""
    wanted = language_code(tag)
    if not wanted and (unnamed := sum(not sample.language for sample in samples)):
        note = f"Assuming English for the samples that name no language ({unnamed}); see --language"
        print(note, file=sys.stderr)
    named = [replace(sample, language=sample.language or wanted or "en") for sample in samples]
    chosen = [sample for sample in named if wanted in ("", sample.language)]
    if not chosen:
        languages = ", ".join(sorted({sample.language for sample in named}))
        raise OmniError(f"the set has no samples in '{wanted}', only in {languages}")
    return chosen
