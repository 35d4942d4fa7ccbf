"""Who spoke when: joins the speakers of a recording's channels, and names them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product
from string import ascii_uppercase

import numpy as np

from omni_ray.speakers.clustering import cluster
from omni_ray.speakers.voiceprints import KNOWN, Speech, Voiceprint, distances

ACROSS_CHANNELS = 0.02  # the greatest of the `distances` at which two channels share a speaker
MOST_CHANCE = 0.13  # or a second or two of anybody's speech would match


@dataclass(frozen=True)
class SpeakerTurn:
    """One speaker's speech up to their next pause, in seconds."""

    start: float
    end: float
    speaker: str


def find_turns(
    channels: Sequence[Speech], known: Mapping[str, Voiceprint]
) -> list[list[SpeakerTurn]]:
    """Each channel's turns, in order. Speakers who are not `known` are "A", "B" and so on."""
    references, voices = list(known.values()), list[Voiceprint]()
    speakers = []  # for each cell of each channel, its place in `voices`
    for speech in channels:
        labels = cluster(speech, references)
        places = _join(voices, speech.voiceprints(labels))
        speakers.append([places[label] for label in labels])
    matches = _pairs(voices, references, KNOWN)
    names = {voice: list(known)[reference] for voice, reference in matches.items()}
    spoken = [
        list(zip(speech.cells, its_speakers, strict=True))
        for speech, its_speakers in zip(channels, speakers, strict=True)
    ]
    letters = _letters(known)
    for _, voice in sorted(each for channel in spoken for each in channel):
        if voice not in names:
            names[voice] = next(letters)
    found = []
    for channel in spoken:
        turns: list[SpeakerTurn] = []
        for (start, end), voice in channel:
            if turns and (turns[-1].end, turns[-1].speaker) == (start, names[voice]):
                start = turns.pop().start
            turns.append(SpeakerTurn(start, end, names[voice]))
        # A transcriber may still hear a word where the VAD found too little for a cell.
        found.append(turns or [SpeakerTurn(0, 0, next(letters))])
    return found


def _join(voices: list[Voiceprint], channel: Sequence[Voiceprint]) -> list[int]:
    """Add a channel's speakers to those of the earlier channels, and return their places."""
    same, places = _pairs(channel, voices, ACROSS_CHANNELS), []
    for number, voice in enumerate(channel):
        places.append(same.get(number, len(voices)))
        if number in same:
            voices[same[number]] += voice
        else:
            voices.append(voice)
    return places


def _pairs(left: Sequence[Voiceprint], right: Sequence[Voiceprint], limit: float) -> dict[int, int]:
    """Match voices one to one, the nearest first. Those with none within `limit` are left out."""
    pairs: dict[int, int] = {}
    near = np.argwhere(distances(left, right, MOST_CHANCE) <= limit).tolist()
    cosine_distances = distances(left, right, most_chance=0)
    for i, j in sorted(near, key=lambda pair: cosine_distances[*pair]):
        if i not in pairs and j not in pairs.values():
            pairs[i] = j
    return pairs


def _letters(known: Mapping[str, Voiceprint]) -> Iterator[str]:
    """A to Z, then AA, without any that is a known speaker's name."""
    taken = {name.strip().upper() for name in known}
    labels = ("".join(each) for size in count(1) for each in product(ascii_uppercase, repeat=size))
    return (label for label in labels if label not in taken)
