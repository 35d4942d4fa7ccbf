"""Cuts a recording at its pauses into windows that a model can take. Silence is left out."""

from collections.abc import Generator

import numpy as np

from omni_ray.media import vad
from omni_ray.media.recording import Recording
from omni_ray.payload import Array, Payload

# Anything that may be speech is kept, provided that some of it surely is.
MAYBE, SURELY = 0.2, 0.5
# In frames of 32 ms.
MARGIN, LONG_PAUSE, PHRASE_PAUSE, SHORTEST_SPEECH = 25, 94, 6, 3
FAR_QUIETER, MOST_GAIN = 2.5, 100
Span = tuple[int, int]


def windows(recording: Recording, seconds: float) -> Generator[list[Payload], None, None]:
    """Each step looks at one window's length of audio, and gives the windows that it found."""
    rate = recording.sample_rate
    assert rate == vad.SAMPLE_RATE
    size, position = int(seconds * rate), 0
    while position < recording.samples:
        final = position + size >= recording.samples
        audio = recording.read(position, size if final else size - size % vad.FRAME)
        speech = vad.speech_probabilities(audio)
        spans, done = plan(speech, final)
        yield [
            Payload(
                audio=_evened(audio[start * vad.FRAME : end * vad.FRAME], speech[start:end]),
                sample_rate=rate,
                start=(position + start * vad.FRAME) / rate,
            )
            for start, end in spans
        ]
        position += done * vad.FRAME


def plan(speech: Array, final: bool) -> tuple[list[Span], int]:
    """The spans to transcribe, and the frame from which to look again."""
    frames = len(speech)
    groups = _joined(_runs(speech > MAYBE), LONG_PAUSE)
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


def _evened(audio: Array, speech: Array) -> Array:
    """Raises phrases that are far quieter than the rest. Models take those for background."""
    phrases = [run for run in _joined(_runs(speech > SURELY), PHRASE_PAUSE) if run[1] - run[0] > 8]
    audio, loudest = audio - audio.mean(), vad.level(audio)
    places, gains = list[int](), list[float]()
    for start, end in phrases:
        level = vad.level(audio[start * vad.FRAME : end * vad.FRAME])
        gain = loudest / max(level, loudest / MOST_GAIN, vad.SILENT_LEVEL)
        places += [(start - PHRASE_PAUSE // 2) * vad.FRAME, (end + 1) * vad.FRAME]
        gains += [gain if gain > FAR_QUIETER else 1.0] * 2
    if max(gains, default=1) > 1:
        audio = audio * np.interp(np.arange(len(audio)), places, gains).astype(np.float32)
    return vad.levelled(audio)


def _joined(runs: list[Span], pause: int) -> list[Span]:
    joined: list[Span] = []
    for start, end in runs:
        if joined and start - joined[-1][1] < pause:
            start = joined.pop()[0]
        joined.append((start, end))
    return joined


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
