"""Formats a transcript, as one response or as a stream of events."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby
from typing import Any

from starlette.responses import PlainTextResponse, Response

from omni_ray.api.outputs.logprobs import shown_logprob
from omni_ray.api.outputs.streaming import Events
from omni_ray.api.outputs.subtitles import cues_of, segments_of, srt, vtt
from omni_ray.api.schemas import transcription as schemas
from omni_ray.api.schemas.chat import TopLogprob
from omni_ray.messages import Stream, TranscribeOptions, TranscriptChunk
from omni_ray.pipeline.transcript_parts import sentences_of
from omni_ray.pipeline.transcripts import joined_text


@dataclass(frozen=True)
class TranscriptOutput:
    """What one request asked for, and what its reply tells of the recording."""

    fields: schemas.TranscriptionOptions
    options: TranscribeOptions
    seconds: float
    language_names: Mapping[str, str]  # by code
    speakers: bool  # whether the windows have theirs

    def response(self, windows: Sequence[TranscriptChunk]) -> Response:
        match self.fields.response_format:
            case "text":
                return PlainTextResponse(
                    _dialogue(windows) if self.speakers else joined_text(windows)
                )
            case "srt":
                return PlainTextResponse(srt(cues_of(self._as_written(windows))))
            case "vtt":
                return Response(vtt(cues_of(self._as_written(windows))), media_type="text/vtt")
        body = self.transcript(windows).model_dump_json(exclude_none=True)
        return Response(body, media_type="application/json")

    async def events(self, windows: Stream[TranscriptChunk]) -> Events:
        """A delta for each window, or a delta and a segment for each sentence of a speaker."""
        sent: list[TranscriptChunk] = []
        received: list[TranscriptChunk] = []
        shows_progress, reached = "progress" in self.fields.include, 0.0
        if shows_progress:
            yield self._progress(reached)
        async for window in windows:
            received.append(window)
            for part in sentences_of(window) if self.speakers else [window]:
                if not (text := part.text.rstrip() if sent else part.text.strip()):
                    continue
                delta = {"type": "transcript.text.delta", "delta": text} | self._logprobs([part])
                if self.speakers:
                    segment = _speaker_segment(len(sent), part)
                    yield delta | {"segment_id": segment.id}
                    yield segment.model_dump()
                else:
                    yield delta
                sent.append(part)
            if shows_progress:
                reached = max(reached, window.end)  # two channels' windows overlap
                yield self._progress(reached)
        languages = [{"code": code} for code in _languages(sent)]
        done = {"type": "transcript.text.done", "text": joined_text(sent), "languages": languages}
        extras = self._logprobs(sent)
        if "subtitles" in self.fields.include:
            extras["subtitles"] = (await asyncio.to_thread(self._subtitles, received)).model_dump()
        yield done | extras

    def _progress(self, reached: float) -> dict[str, Any]:
        seconds, duration = round(min(reached, self.seconds), 3), round(self.seconds, 3)
        return {"type": "transcript.progress", "seconds": seconds, "duration": duration}

    def _subtitles(self, windows: Sequence[TranscriptChunk]) -> schemas.Subtitles:
        cues = cues_of(self._as_written(windows))
        return schemas.Subtitles(srt=srt(cues), vtt=vtt(cues))

    def transcript(self, windows: Sequence[TranscriptChunk]) -> schemas.Transcript:
        verbose, codes = self.fields.response_format == "verbose_json", _languages(windows)
        transcript = schemas.Transcript(
            text=joined_text(windows),
            usage=schemas.Duration(seconds=math.ceil(self.seconds)),
            languages=[schemas.DetectedLanguage(code=code) for code in codes],
            logprobs=_shown_logprobs(windows) if self.options.logprobs else None,
        )
        if verbose or self.speakers:
            transcript.task = "translate" if self.options.translate else "transcribe"
            transcript.duration = round(self.seconds, 3)
        if verbose:
            code = next(iter(codes), self.options.language)
            transcript.language = self.language_names.get(code or "", "unknown")
            transcript.segments = segments_of(self._as_written(windows), self.options.temperature)
        elif self.speakers:
            sentences = (sentence for window in windows for sentence in sentences_of(window))
            transcript.segments = list(map(_speaker_segment, count(), sentences))
        if "word" in self.fields.timestamp_granularities:
            transcript.words = list(_words(windows))
        if "subtitles" in self.fields.include:
            transcript.subtitles = self._subtitles(windows)
        return transcript

    def _as_written(self, windows: Sequence[TranscriptChunk]) -> Sequence[TranscriptChunk]:
        """The windows with their text's language, whose grammar decides where a cue breaks."""
        if not self.options.translate:
            return windows
        return [replace(window, language="en") for window in windows]

    def _logprobs(self, windows: Sequence[TranscriptChunk]) -> dict[str, Any]:
        """An event's field, if it was asked for."""
        if not self.options.logprobs:
            return {}
        return {"logprobs": [token.model_dump() for token in _shown_logprobs(windows)]}


def _languages(windows: Sequence[TranscriptChunk]) -> list[str]:
    """The codes of the languages that were spoken, the most spoken first."""
    seconds: dict[str, float] = defaultdict(float)
    for window in windows:
        if window.language and window.text.strip():
            seconds[window.language] += window.end - window.start
    return sorted(seconds, key=lambda code: -seconds[code])


def _shown_logprobs(windows: Sequence[TranscriptChunk]) -> list[TopLogprob]:
    tokens = (token for window in windows for token in window.logprobs or ())
    return [shown_logprob(token) for token in tokens if token.token]  # a model's header has no text


def _words(windows: Sequence[TranscriptChunk]) -> Iterator[schemas.TranscriptionWord]:
    for window in windows:
        for word in window.words or ():
            if text := word.word.strip():
                start, end = round(word.start, 3), round(word.end, 3)
                yield schemas.TranscriptionWord(
                    word=text, start=start, end=end, speaker=window.speaker
                )


def _speaker_segment(number: int, part: TranscriptChunk) -> schemas.SpeakerSegment:
    assert part.speaker
    return schemas.SpeakerSegment(
        id=f"seg_{number}",
        start=round(part.start, 3),
        end=round(part.end, 3),
        text=part.text.strip(),
        speaker=part.speaker,
    )


def _dialogue(windows: Sequence[TranscriptChunk]) -> str:
    """A line for each turn."""
    spoken = (window for window in windows if window.text.strip())
    turns = groupby(spoken, lambda window: window.speaker)
    return "\n".join(f"{speaker}: {joined_text(list(turn))}" for speaker, turn in turns)
