"""Voiceprints: what a stretch of speech sounds like, and how far apart two of them are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from omni_ray.payload import Array
from omni_ray.speakers.cells import Cell

# By chance alone, a voiceprint is off by a cosine distance of up to this over its seconds.
NOISE = 0.24
KNOWN = 0.045  # the greatest of the `distances` between a speaker and their reference


@dataclass(frozen=True)
class Voiceprint:
    total: Array  # the sum of its cells' embeddings
    seconds: float

    def __add__(self, other: "Voiceprint") -> "Voiceprint":
        return Voiceprint(self.total + other.total, self.seconds + other.seconds)

    def linked(self, other: "Voiceprint") -> "Voiceprint":
        """Their sum, trusted no more than the longer, for samples that may share their quirks."""
        return Voiceprint(self.total + other.total, max(self.seconds, other.seconds))


@dataclass(frozen=True)
class Speech:
    """Cells of one recording, and an embedding for each."""

    cells: Sequence[Cell]
    embeddings: Array

    def voiceprint(self) -> Voiceprint:
        return Voiceprint(self.embeddings.sum(0), sum(end - start for start, end in self.cells))

    def voiceprints(self, labels: Array) -> list[Voiceprint]:
        """One for each label that is in use, in order."""
        seconds = np.array([cell.end - cell.start for cell in self.cells])
        masks = (labels == label for label in np.unique(labels))
        return [Voiceprint(self.embeddings[it].sum(0), float(seconds[it].sum())) for it in masks]


def directions(voices: Sequence[Voiceprint]) -> Array:
    totals = np.stack([voice.total for voice in voices])
    units: Array = totals / np.linalg.norm(totals, axis=1, keepdims=True).clip(1e-9)
    return units


def distances(
    left: Sequence[Voiceprint], right: Sequence[Voiceprint], most_chance: Array | float = np.inf
) -> Array:
    """The cosine distance of each pair, less what so little speech could show by chance."""
    if not (left and right):
        return np.zeros((len(left), len(right)))
    chance = np.add.outer(*([NOISE / each.seconds for each in side] for side in (left, right)))
    apart: Array = 1 - directions(left) @ directions(right).T - np.minimum(chance, most_chance)
    return apart
