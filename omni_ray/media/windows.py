"""Cuts a recording at its pauses into windows that a model can take. Silence is left out."""

from collections.abc import Generator

import numpy as np

from omni_ray.media import vad
from omni_ray.media.recording import Recording
from omni_ray.payload import Array, Payload

# Anything that may be speech is kept, provided that some of it surely is.
MAYBE, SURELY = 0.2, 0.5
# In frames of 32 ms.
MARGIN, LONG_PAUSE, SHORTEST_SPEECH = 25, 94, 3
Span = tuple[int, int]


def windows(recording: Recording, seconds: float) -> Generator[list[Payload], None, None]:
    """Each step looks at one window's length of audio, and gives the windows that it found."""
    rate = recording.sample_rate
    assert rate == vad.SAMPLE_RATE
    size, position = int(seconds * rate), 0
    while position < recording.samples:
        final = position + size >= recording.samples
        audio = recording.read(position, size if final else size - size % vad.FRAME)
        spans, done = plan(vad.speech_probabilities(audio), final)
        yield [
            Payload(
                audio=vad.levelled(audio[start * vad.FRAME : end * vad.FRAME]),
                sample_rate=rate,
                start=(position + start * vad.FRAME) / rate,
            )
            for start, end in spans
        ]
        position += done * vad.FRAME


def plan(speech: Array, final: bool) -> tuple[list[Span], int]:
    """The spans to transcribe, and the frame from which to look again."""
    frames = len(speech)
    groups: list[Span] = []
    for start, end in _runs(speech > MAYBE):
        if groups and start - groups[-1][1] < LONG_PAUSE:
            start = groups.pop()[0]
        groups.append((start, end))
    done = frames
    if not final:
        start, end = groups[-1] if groups else (0, -LONG_PAUSE)
        if frames - end >= LONG_PAUSE:
            done = frames - MARGIN  # a word may be just beginning
        elif start > frames // 3:
            done = groups.pop()[0] - MARGIN
        else:
            done = _best_pause(speech)
    return [
        (max(start - MARGIN, 0), min(end + MARGIN, done))
        for start, end in groups
        if np.count_nonzero(speech[start : min(end, done)] > SURELY) >= SHORTEST_SPEECH
    ], done


def _best_pause(speech: Array) -> int:
    """The middle of the longest pause in the later part, or else its least speech-like frame."""
    first, last = len(speech) // 2, len(speech) - MARGIN // 2
    later = speech[first:last]
    if pauses := _runs(later < SURELY):
        start, end = max(reversed(pauses), key=lambda pause: pause[1] - pause[0])
        return first + (start + end) // 2
    return first + int(later.argmin())


def _runs(flags: Array) -> list[Span]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
