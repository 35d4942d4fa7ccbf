"""Cuts a transcript into timed segments, and formats them as SRT or WebVTT subtitles."""

import html
import zlib
from collections.abc import Iterator, Sequence

from omni_ray.api.schemas.transcription import Segment
from omni_ray.messages import TranscriptChunk
from omni_ray.pipeline.timed_text import with_word_times
from omni_ray.pipeline.transcript_parts import PAUSE_SECONDS as PAUSE_SECONDS
from omni_ray.pipeline.transcript_parts import sentences_of, split_before
from omni_ray.text.line_breaks import LINE_WIDTH, CueLayout, width, wrap

# A segment fits two lines of a subtitle, and is shown briefly.
LONGEST_TEXT, LONGEST_SECONDS = 2 * LINE_WIDTH, 8.0


def segments_of(windows: Sequence[TranscriptChunk], temperature: float) -> list[Segment]:
    """The `segments` of a `verbose_json` transcript."""
    segments: list[Segment] = []
    for window in windows:
        utf8 = window.text.strip().encode()
        compression_ratio = len(utf8) / len(zlib.compress(utf8))
        for part in _cue_sized(window):
            segment = Segment(
                id=len(segments),
                seek=round(window.start * 100),
                start=round(part.start, 3),
                end=round(part.end, 3),
                text=part.text,
                tokens=list(part.tokens),
                temperature=temperature,
                avg_logprob=window.logprob,
                compression_ratio=compression_ratio,
                no_speech_prob=window.no_speech,
                language=window.language,
                speaker=window.speaker,
            )
            segments.append(segment)
    return segments


def cues_of(windows: Sequence[TranscriptChunk]) -> list[Segment]:
    """Segments that each fit a subtitle, whatever the model, in the order that they appear."""
    timed = [with_word_times(window) for window in windows]
    return sorted(segments_of(timed, 0), key=lambda segment: segment.start)


def srt(segments: Sequence[Segment]) -> str:
    cues = []
    for number, segment in enumerate(segments, 1):
        text = (_label(segment.speaker) + _lines(segment)).replace("-->", "→")
        cues.append(f"{number}\n{_times(segment, ',')}\n{text}\n\n")
    return "".join(cues)


def vtt(segments: Sequence[Segment]) -> str:
    cues = []
    for segment in segments:
        voice = f"<v {html.escape(segment.speaker, quote=False)}>" if segment.speaker else ""
        text = html.escape(_lines(segment), quote=False)
        cues.append(f"{_times(segment, '.')}\n{voice}{text}\n\n")
    return "WEBVTT\n\n" + "".join(cues)


def _cue_sized(window: TranscriptChunk) -> Iterator[TranscriptChunk]:
    for sentence in sentences_of(window):
        yield from split_before(sentence, _cue_starts(sentence)) if sentence.words else [sentence]


def _cue_starts(sentence: TranscriptChunk) -> list[int]:
    words = sentence.words or ()
    layout = CueLayout([word.word for word in words], sentence.language, _indent(sentence.speaker))
    return layout.cues(
        lambda first, last: words[last - 1].end - words[first].start > LONGEST_SECONDS
    )


def _lines(segment: Segment) -> str:
    return "\n".join(wrap(segment.text, segment.language, _indent(segment.speaker)))


def _label(speaker: str | None) -> str:
    return f"{speaker}: " if speaker else ""


def _indent(speaker: str | None) -> int:
    """A very long name makes its line too wide, rather than leave no room for words."""
    return min(width(_label(speaker)), LINE_WIDTH // 2)


def _times(segment: Segment, point: str) -> str:
    def clock(seconds: float) -> str:
        whole, ms = divmod(round(seconds * 1000), 1000)
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{ms:03}"

    return f"{clock(segment.start)} --> {clock(max(segment.end, segment.start + 0.001))}"
