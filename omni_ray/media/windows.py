"""Cuts a recording at its pauses into windows that a model can take. Silence is left out."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from omni_ray.media import vad
from omni_ray.media.phrases import FRAME_SECONDS, FrameSpan, joined, runs
from omni_ray.media.recording import Recording
from omni_ray.messages import AudioInput
from omni_ray.payload import Array

# VAD thresholds. Anything that may be speech is kept, provided that some of it surely is.
MAYBE, SURELY = 0.2, 0.5
# In VAD frames of 32 ms.
MARGIN, LONG_PAUSE, PHRASE_PAUSE, SHORTEST_SPEECH = 25, 94, 6, 3
FAR_QUIETER, MOST_GAIN = 2.5, 100
HIGHEST_THRESHOLD = 0.9  # clear speech passes it


@dataclass(frozen=True)
class Chunking:
    """Where a recording is cut, as in OpenAI's `server_vad`."""

    threshold: float = SURELY  # a window has some speech above this probability
    prefix_padding_seconds: float = MARGIN * FRAME_SECONDS  # of audio before its speech
    silence_seconds: float = LONG_PAUSE * FRAME_SECONDS  # a pause this long ends it


DEFAULT_CHUNKING = Chunking()


def windows(
    recording: Recording, seconds: float, chunking: Chunking = DEFAULT_CHUNKING
) -> Generator[list[AudioInput], None, None]:
    """Each step scans `seconds` of audio, and yields its windows at the recording's own rate."""
    rate = recording.sample_rate
    size, position, final = int(seconds * rate), 0, not recording.samples
    whole_frames = vad.samples_in(size * vad.SAMPLE_RATE // (vad.FRAME * rate), rate)
    while not final:
        final = position + size >= recording.samples
        audio = recording.read(position, size if final else whole_frames)
        speech = vad.speech_probabilities(audio, rate)
        spans, done = plan(speech, final, chunking)
        found = []
        for start, end in spans:
            first, last = vad.samples_in(start, rate), vad.samples_in(end, rate)
            window = _normalise_loudness(audio[first:last], speech[start:end], rate)
            begins = (position + first) / rate
            found.append(
                AudioInput(audio=window, sample_rate=rate, start=begins, speech=speech[start:end])
            )
        yield found
        position += vad.samples_in(done, rate)


def parts_of(window: AudioInput, cuts: Sequence[int]) -> list[AudioInput]:
    """The window, cut at these rising frames of the VAD."""
    rate, parts = window.sample_rate, []
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        first, last = vad.samples_in(start, rate), end and vad.samples_in(end, rate)
        speech = None if window.speech is None else window.speech[start:end]
        audio = vad.levelled(window.audio[first:last], rate=rate) if cuts else window.audio
        parts.append(replace(window, audio=audio, start=window.start + first / rate, speech=speech))
    return parts


def plan(
    speech: Array, final: bool, chunking: Chunking = DEFAULT_CHUNKING
) -> tuple[list[FrameSpan], int]:
    """From speech probabilities: the spans to transcribe, and the frame to scan on from."""
    done = frames = len(speech)
    # The limits keep every word whole, and each step of the scan moving.
    surely = min(chunking.threshold, HIGHEST_THRESHOLD)
    pause = max(_frames(chunking.silence_seconds, frames + 1), PHRASE_PAUSE)
    most_prefix = frames if final else max(frames // 4, MARGIN)
    prefix = max(_frames(chunking.prefix_padding_seconds, most_prefix), SHORTEST_SPEECH)

    def opening(previous_end: int, start: int) -> int:
        """Where a span begins. It shares a short pause with the speech before it."""
        return max(start - prefix, min(previous_end + MARGIN, (previous_end + start) // 2), 0)

    groups = joined(runs(speech > min(MAYBE, surely)), pause)
    if not final:
        start, end = groups[-1] if groups else (0, -frames - 1)
        if frames - end >= pause:
            done = opening(end, frames)  # a word may be just beginning
        elif start > frames // 3:
            groups.pop()
            done = opening(groups[-1][1] if groups else -frames, start)
        else:
            done = _best_pause(speech)
    kept = [
        (start, end)
        for start, end in groups
        if np.count_nonzero(speech[start : min(end, done)] > surely) >= SHORTEST_SPEECH
    ]
    firsts = [opening(end, start) for (_, end), (start, _) in pairwise([(0, -frames), *kept])]
    return [
        (first, min(end + MARGIN, following))
        for (first, following), (_, end) in zip(pairwise([*firsts, done]), kept, strict=True)
    ], done


def _frames(seconds: float, most: int) -> int:
    return round(min(seconds / FRAME_SECONDS, most))


def _normalise_loudness(audio: Array, speech: Array, rate: int) -> Array:
    """Also raises phrases that are far quieter than the rest. Models take those for background."""
    phrases = [run for run in joined(runs(speech > SURELY), PHRASE_PAUSE) if run[1] - run[0] > 8]
    audio, loudest = audio - audio.mean(), vad.level(audio, rate)
    frames, gains = list[int](), list[float]()
    for start, end in phrases:
        level = vad.level(audio[vad.samples_in(start, rate) : vad.samples_in(end, rate)], rate)
        gain = loudest / max(level, loudest / MOST_GAIN, vad.SILENT_LEVEL)
        frames += [start - PHRASE_PAUSE // 2, end + 1]
        gains += [gain if gain > FAR_QUIETER else 1.0] * 2
    if max(gains, default=1) > 1:
        edges = [vad.samples_in(frame, rate) for frame in frames]
        audio = audio * np.interp(np.arange(len(audio)), edges, gains).astype(np.float32)
    return vad.levelled(audio, rate=rate)


def _best_pause(speech: Array) -> int:
    """The middle of the longest pause in the later part, or else its least speech-like frame."""
    first, last = len(speech) // 2, len(speech) - MARGIN // 2
    later = speech[first:last]
    if pauses := runs(later < SURELY):
        start, end = max(reversed(pauses), key=lambda pause: pause[1] - pause[0])
        return first + (start + end) // 2
    return first + int(later.argmin())
