"""Clusters the cells of one channel by speaker, without being told how many there are.

In each section, Ward's method makes too many clusters. Then two steps alternate: Viterbi decoding
gives each cell to a cluster, at a cost for each change, and clusters that sound alike are merged.
A section's voices are linked to those before it, so the cost is linear.
"""

from collections.abc import Callable, Sequence
from itertools import compress, pairwise

import numpy as np

from omni_ray.payload import Array
from omni_ray.speakers.cells import CONTEXT, RATE
from omni_ray.speakers.voiceprints import KNOWN, Speech, Voiceprint, directions, distances

SECTION, CELLS_PER_CLUSTER = 240, 8  # a section has up to a minute of speech
ROUNDS = 3
# The cost of a change of speaker, in cosine similarity summed over cells.
CHANGE, CHANGE_AT_PAUSE, PAUSE_SECONDS = 0.2, 0.05, 0.25
# The greatest of the `distances` between two voiceprints of one speaker. It is less if they sound
# like different known speakers.
SAME, SAME_DESPITE_REFERENCES = 0.06, 0.02
# The most that is put down to chance. It grows with the speech, whose oddest second gets odder.
MOST_CHANCE, CHANCE_PER_SECOND = 0.21, 0.01
BLIP_SECONDS = 0.9  # a shorter sound, such as a breath, has no such bound
REPLAY = 0.95  # cells are this similar only if they overlap, or are one sound played again
Merge = Callable[[Voiceprint, Voiceprint], Voiceprint]


def cluster(speech: Speech, known: Sequence[Voiceprint] = ()) -> Array:
    """Each cell's speaker, numbered from 0."""
    if not speech.cells:
        return np.zeros(0, int)
    voices: list[Voiceprint] = []
    edges = np.linspace(0, len(speech.cells), 2 + len(speech.cells) // SECTION).astype(int)
    for first, last in pairwise(edges):
        section = _without_replays(Speech(speech.cells[first:last], speech.embeddings[first:last]))
        voices = _merged(voices + _section_voices(section, known), Voiceprint.linked, known)
    return _assign(speech, voices)


def _without_replays(speech: Speech) -> Speech:
    """A looped phrase would count as a long sample, of a voice with no other phrase like it."""
    starts = np.array([cell.start for cell in speech.cells])
    is_apart = np.subtract.outer(starts, starts) > CONTEXT / RATE
    is_new = ~(is_apart & (speech.embeddings @ speech.embeddings.T > REPLAY)).any(axis=1)
    return Speech(list(compress(speech.cells, is_new)), speech.embeddings[is_new])


def _section_voices(speech: Speech, known: Sequence[Voiceprint]) -> list[Voiceprint]:
    from scipy.cluster.hierarchy import fcluster, ward  # slow to import, and seldom needed

    if len(speech.cells) == 1:
        return [speech.voiceprint()]
    count = 2 + len(speech.cells) // CELLS_PER_CLUSTER
    voices = speech.voiceprints(fcluster(ward(speech.embeddings), count, "maxclust"))
    for _ in range(ROUNDS):
        voices = _merged(speech.voiceprints(_assign(speech, voices)), Voiceprint.__add__, known)
    return voices


def _merged(
    voices: list[Voiceprint], merge: Merge, known: Sequence[Voiceprint]
) -> list[Voiceprint]:
    """Merge the nearest two, for as long as they sound like one speaker."""
    while True:
        excess = distances(voices, voices, _most_chance(voices)) - _limits(voices, known)
        np.fill_diagonal(excess, np.inf)
        if excess.min() > 0:
            return voices
        first, second = sorted(divmod(int(excess.argmin()), len(voices)))
        voices[first] = merge(voices[first], voices.pop(second))


def _most_chance(voices: Sequence[Voiceprint]) -> Array:
    seconds = np.array([voice.seconds for voice in voices])
    has_blip = np.minimum.outer(seconds, seconds) < BLIP_SECONDS
    return np.where(has_blip, np.inf, MOST_CHANCE + CHANCE_PER_SECOND * seconds.sum())


def _limits(voices: Sequence[Voiceprint], known: Sequence[Voiceprint]) -> Array | float:
    """For each pair of voices, the distance up to which they are one speaker."""
    if not known:
        return SAME
    apart = distances(voices, known)
    nearest, is_known = apart.argmin(axis=1), apart.min(axis=1) <= KNOWN
    differ = np.not_equal.outer(nearest, nearest) & np.outer(is_known, is_known)
    return np.where(differ, SAME_DESPITE_REFERENCES, SAME)


def _assign(speech: Speech, voices: Sequence[Voiceprint]) -> Array:
    starts, ends = np.transpose(speech.cells)
    pauses = np.concatenate([[0], starts[1:] - ends[:-1]])
    costs = np.interp(pauses, [0, PAUSE_SECONDS], [CHANGE, CHANGE_AT_PAUSE])
    return _viterbi(speech.embeddings @ directions(voices).T, costs)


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
