"""Clusters the cells of one channel by speaker, without being told how many there are.

Ward's method makes too many clusters. Then two steps alternate: Viterbi decoding gives each cell
to a cluster, at a cost for each change, and clusters that sound like one speaker are merged.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from omni_ray.payload import Array
from omni_ray.speakers.cells import Cell

MOST_CLUSTERS, CELLS_PER_CLUSTER = 32, 8
MOST_SAMPLED = 2000  # cells, since Ward's method is quadratic
ROUNDS = 4
# The cost of a change of speaker, in cosine similarity summed over cells.
CHANGE, CHANGE_AT_PAUSE, PAUSE_SECONDS = 0.3, 0.08, 0.25
# The cosine distance between two samples of one speaker is under `SAME`, plus `NOISE` over each
# sample's seconds.
SAME, NOISE = 0.08, 0.08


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

    @property
    def direction(self) -> Array:
        unit: Array = self.total / max(float(np.linalg.norm(self.total)), 1e-9)
        return unit

    def distance(self, other: "Voiceprint") -> float:
        """The cosine distance, less what so little speech could show by chance."""
        chance = NOISE * (1 / self.seconds + 1 / other.seconds)
        return 1 - float(self.direction @ other.direction) - chance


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
    starts, ends = np.transpose(speech.cells)
    pauses = np.concatenate([[0], starts[1:] - ends[:-1]])
    costs = np.interp(pauses, [0, PAUSE_SECONDS], [CHANGE, CHANGE_AT_PAUSE])
    labels = _viterbi(speech.embeddings @ _first_centroids(speech.embeddings).T, costs)
    for _ in range(ROUNDS):
        centroids = np.stack([each.direction for each in _merged(speech.voiceprints(labels))])
        labels, before = _viterbi(speech.embeddings @ centroids.T, costs), labels
        if np.array_equal(labels, before):
            break
    return labels


def _first_centroids(embeddings: Array) -> Array:
    from scipy.cluster.hierarchy import fcluster, ward  # slow to import, and seldom needed

    sample = embeddings[:: 1 + len(embeddings) // MOST_SAMPLED]
    count = min(2 + len(sample) // CELLS_PER_CLUSTER, MOST_CLUSTERS)
    labels = fcluster(ward(sample), count, "maxclust")
    sums = np.stack([sample[labels == label].sum(axis=0) for label in np.unique(labels)])
    centroids: Array = sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-9)
    return centroids


def _merged(voices: list[Voiceprint]) -> list[Voiceprint]:
    """Merge the nearest two, for as long as they sound like one speaker."""
    while len(voices) > 1:
        pairs = combinations(range(len(voices)), 2)
        distance, first, second = min((voices[a].distance(voices[b]), a, b) for a, b in pairs)
        if distance > SAME:
            break
        voices[first] += voices.pop(second)
    return voices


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
