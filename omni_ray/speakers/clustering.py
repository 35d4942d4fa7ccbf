"""Clusters the cells of one channel by speaker, without being told how many there are.

Ward's method makes too many clusters. Then two steps alternate: Viterbi decoding gives each cell
to a cluster, at a cost for each change, and clusters that sound like one speaker are merged.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from omni_ray.payload import Array
from omni_ray.speakers.cells import Cell

SECTION, CELLS_PER_CLUSTER = 240, 8  # a section has about a minute of speech
ROUNDS = 4
# The cost of a change of speaker, in cosine similarity summed over cells.
CHANGE, CHANGE_AT_PAUSE, PAUSE_SECONDS = 0.2, 0.05, 0.25
# The cosine distance between two samples of one speaker is under `SAME`, plus `NOISE` over each
# sample's seconds.
SAME, SAME_LATER, NOISE = 0.065, 0.08, 0.21


@dataclass(frozen=True)
class Voiceprint:
    """What some speech sounds like: the sum of its cells' embeddings."""

    total: Array
    seconds: float

    @classmethod
    def of(cls, embeddings: Array, seconds: Array) -> "Voiceprint":
        return cls(embeddings.sum(axis=0), float(seconds.sum()))

    def __add__(self, other: "Voiceprint") -> "Voiceprint":
        return Voiceprint(self.total + other.total, self.seconds + other.seconds)

    def linked(self, other: "Voiceprint") -> "Voiceprint":
        """Their sum, trusted no more than the longer. Over hours, a voice's quirks recur."""
        return Voiceprint(self.total + other.total, max(self.seconds, other.seconds))


def distances(left: Sequence[Voiceprint], right: Sequence[Voiceprint]) -> Array:
    """The cosine distance of each pair, less what so little speech could show by chance."""
    chance = np.add.outer(*([NOISE / each.seconds for each in side] for side in (left, right)))
    apart: Array = 1 - _directions(left) @ _directions(right).T - chance
    return apart


def _directions(voices: Sequence[Voiceprint]) -> Array:
    totals = np.stack([voice.total for voice in voices])
    units: Array = totals / np.linalg.norm(totals, axis=1, keepdims=True).clip(1e-9)
    return units


@dataclass(frozen=True)
class Speech:
    """The cells of one recording, and an embedding for each."""

    cells: Sequence[Cell]
    embeddings: Array

    def voiceprints(self, labels: Array) -> list[Voiceprint]:
        """One for each label that is in use, in order."""
        seconds = np.diff(self.cells).ravel()
        masks = (labels == label for label in np.unique(labels))
        return [Voiceprint.of(self.embeddings[mask], seconds[mask]) for mask in masks]


def cluster(speech: Speech) -> Array:
    """Each cell's speaker, numbered from 0."""
    if len(speech.cells) < 2:
        return np.zeros(len(speech.cells), int)
    voices: list[Voiceprint] = []
    edges = np.linspace(0, len(speech.cells), 2 + len(speech.cells) // SECTION).astype(int)
    for first, last in pairwise(edges):
        section = Speech(speech.cells[first:last], speech.embeddings[first:last])
        voices = _merged(voices + _section_voices(section), Voiceprint.linked, SAME_LATER)
    return _assign(speech, voices)


def _section_voices(speech: Speech) -> list[Voiceprint]:
    from scipy.cluster.hierarchy import fcluster, ward  # slow to import, and seldom needed

    count = 2 + len(speech.cells) // CELLS_PER_CLUSTER
    voices = speech.voiceprints(fcluster(ward(speech.embeddings), count, "maxclust"))
    for _ in range(ROUNDS):
        voices = _merged(speech.voiceprints(_assign(speech, voices)), Voiceprint.__add__, SAME)
    return voices


def _merged(
    voices: list[Voiceprint], merge: Callable[[Voiceprint, Voiceprint], Voiceprint], limit: float
) -> list[Voiceprint]:
    """Merge the nearest two, for as long as their distance is within `limit`."""
    while len(voices) > 1:
        apart = distances(voices, voices) + np.diag([np.inf] * len(voices))
        if apart.min() > limit:
            break
        first, second = sorted(divmod(int(apart.argmin()), len(voices)))
        voices[first] = merge(voices[first], voices.pop(second))
    return voices


def _assign(speech: Speech, voices: Sequence[Voiceprint]) -> Array:
    starts, ends = np.transpose(speech.cells)
    pauses = np.concatenate([[0], starts[1:] - ends[:-1]])
    costs = np.interp(pauses, [0, PAUSE_SECONDS], [CHANGE, CHANGE_AT_PAUSE])
    return _viterbi(speech.embeddings @ _directions(voices).T, costs)


def _viterbi(scores: Array, costs: Array) -> Array:
    """The labels with the best sum of `scores`, less `costs` at each change. None is skipped."""
    best = np.zeros(scores.shape[1])
    changed, leaders = np.zeros(scores.shape, bool), np.zeros(len(scores), int)
    for cell, (score, cost) in enumerate(zip(scores, costs, strict=True)):
        leaders[cell] = leader = best.argmax()
        changed[cell] = best < best[leader] - cost
        best = np.maximum(best, best[leader] - cost) + score
    labels, label = np.zeros(len(scores), int), best.argmax()
    for cell in reversed(range(len(scores))):
        labels[cell] = label
        if changed[cell, label]:
            label = leaders[cell]
    return np.unique(labels, return_inverse=True)[1]
