"""Cuts a transcript into timed segments, and formats them as SRT or WebVTT subtitles."""

import html
import zlib
from collections.abc import Iterator, Sequence

from omni_ray.api.schemas.transcription import Segment
from omni_ray.messages import TranscriptChunk, WordTime
from omni_ray.text.clauses import CLOSERS, PAUSES, STOPS, WIDE_PAUSES, WIDE_STOPS
from omni_ray.text.spoken import is_abbreviation

# A segment fits two lines of a subtitle, is shown briefly, and ends at a pause.
LONGEST_TEXT, LONGEST_SECONDS, PAUSE_SECONDS = 84, 8.0, 1.0


def segments_of(windows: Sequence[TranscriptChunk], temperature: float) -> list[Segment]:
    """The `segments` of a `verbose_json` transcript."""
    segments: list[Segment] = []
    for window in windows:
        if not (utf8 := window.text.strip().encode()):
            continue
        # A model that cannot time its words gives one segment a window.
        whole = WordTime(word=window.text, start=window.start, end=window.end, tokens=window.tokens)
        for group in _sentences(window.words or [whole]):
            segment = Segment(
                id=len(segments),
                seek=round(window.start * 100),
                start=round(group[0].start, 3),
                end=round(group[-1].end, 3),
                text="".join(word.word for word in group),
                tokens=[token for word in group for token in word.tokens],
                temperature=temperature,
                avg_logprob=window.logprob,
                compression_ratio=len(utf8) / len(zlib.compress(utf8)),
                no_speech_prob=window.no_speech,
            )
            segments.append(segment)
    return segments


def srt(segments: Sequence[Segment]) -> str:
    return "".join(
        f"{number}\n{_times(segment, ',')}\n{_one_line(segment).replace('-->', '→')}\n\n"
        for number, segment in enumerate(segments, 1)
    )


def vtt(segments: Sequence[Segment]) -> str:
    cues = (f"{_times(s, '.')}\n{html.escape(_one_line(s), quote=False)}\n\n" for s in segments)
    return "WEBVTT\n\n" + "".join(cues)


def _sentences(words: Sequence[WordTime]) -> Iterator[list[WordTime]]:
    group: list[WordTime] = []
    for word in words:
        if group and _breaks(group, word):
            yield group
            group = []
        group.append(word)
    yield group


def _breaks(group: list[WordTime], following: WordTime) -> bool:
    """Whether `following` begins a new segment."""
    if not following.word.strip() or group[-1].end <= group[0].start:
        return False  # a cue needs text and time
    last = group[-1].word.strip().rstrip(CLOSERS) or " "
    length = sum(len(word.word) for word in group)
    return bool(
        (last[-1] in STOPS + WIDE_STOPS and not is_abbreviation(last))
        or (last[-1] in PAUSES + WIDE_PAUSES and length > LONGEST_TEXT // 2)
        or length + len(following.word) > LONGEST_TEXT
        or following.start - group[-1].end > PAUSE_SECONDS
        or following.end - group[0].start > LONGEST_SECONDS
    )


def _one_line(segment: Segment) -> str:
    return " ".join(segment.text.split())


def _times(segment: Segment, point: str) -> str:
    def clock(seconds: float) -> str:
        whole, ms = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{ms:03}"

    return f"{clock(segment.start)} --> {clock(max(segment.end, segment.start + 0.001))}"
