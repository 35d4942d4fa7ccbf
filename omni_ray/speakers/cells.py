"""Cuts a recording's speech into cells of about a syllable. Each is given to one speaker."""

from collections.abc import Generator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from omni_ray.media import vad
from omni_ray.media.phrases import VOICED, runs
from omni_ray.media.recording import Recording
from omni_ray.media.resample import resampled
from omni_ray.messages import SpeechSpans
from omni_ray.payload import Array

RATE = vad.SAMPLE_RATE
BLOCK_SECONDS = 30
SHORTEST_PHRASE = 4  # VAD frames
# In samples. A cell's edge moves to the quietest step within reach, so that few words are cut.
CELL, REACH, STEP = 3840, 1280, 320
CONTEXT = 12_800  # what is embedded around a cell


class Cell(NamedTuple):
    """In seconds from the start of the recording."""

    start: float
    end: float


def speech_cells(recording: Recording) -> Generator[tuple[list[Cell], SpeechSpans], None, None]:
    """Each step scans a block, and yields its cells with the span to embed for each."""
    rate, position = recording.sample_rate, 0
    while position < recording.samples:
        block = recording.read(position, BLOCK_SECONDS * rate)
        audio, start = resampled(block / max(np.abs(block).max(), 1), rate, RATE), position / rate
        speech = vad.speech_probabilities(audio)
        if position + len(block) < recording.samples:
            late = len(speech) * 3 // 4
            speech = speech[: late + int(speech[late:].argmin())]
            position += vad.samples_in(len(speech), rate)
        else:
            position = recording.samples
        cells, spans = [], []
        for first, last in _phrases(speech, len(audio)):
            for left, right in pairwise(_edges(audio, first, last)):
                cells.append(Cell(start + left / RATE, start + right / RATE))
                begin = max(min((left + right - CONTEXT) // 2, last - CONTEXT), first)
                spans.append((begin, min(begin + CONTEXT, last)))
        yield cells, SpeechSpans(audio=audio, sample_rate=RATE, start=start, spans=np.array(spans))


def _phrases(speech: Array, samples: int) -> list[tuple[int, int]]:
    """The samples between one pause and the next."""
    return [
        (first * vad.FRAME, min(last * vad.FRAME, samples))
        for first, last in runs(speech > VOICED)
        if last - first >= SHORTEST_PHRASE
    ]


def _edges(audio: Array, first: int, last: int) -> list[int]:
    even = np.linspace(first, last, max(round((last - first) / CELL), 1) + 1).astype(int)
    inner = []
    for edge in even[1:-1].tolist():
        levels = audio[edge - REACH : edge + REACH].reshape(-1, STEP).std(axis=1)
        inner.append(edge - REACH + int(levels.argmin()) * STEP + STEP // 2)
    return [first, *inner, last]
