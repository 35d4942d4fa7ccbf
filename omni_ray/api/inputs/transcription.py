"""Turns a transcription request's fields into the thinker's options, chunking and speakers."""

import io
from collections.abc import Sequence
from dataclasses import replace

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.languages import language_code
from omni_ray.api.inputs.media import MediaLoader, MediaSource
from omni_ray.api.inputs.voices import read_clip
from omni_ray.api.schemas.transcription import TranscriptionOptions, TranscriptionTask
from omni_ray.errors import InvalidRequest
from omni_ray.media.windows import DEFAULT_CHUNKING, Chunking
from omni_ray.messages import TranscribeOptions
from omni_ray.pipeline.speakers import KnownSpeaker
from omni_ray.stages import AudioInputSpec

DIARIZING_MODEL = "gpt-4o-transcribe-diarize"


def thinker_options(
    fields: TranscriptionOptions, audio_input: AudioInputSpec, task: TranscriptionTask
) -> TranscribeOptions:
    """Check the fields against each other, and against what the model can do."""
    if task == "translate" and not audio_input.translates:
        raise InvalidRequest("the served model cannot translate", "model")
    timed = fields.response_format in ("verbose_json", "srt", "vtt")
    if fields.stream and timed:
        raise InvalidRequest(
            "a stream has only text: use json, text or diarized_json", "response_format"
        )
    if "word" in fields.timestamp_granularities and fields.response_format != "verbose_json":
        raise InvalidRequest("word times need verbose_json", "timestamp_granularities")
    if "word" in fields.timestamp_granularities and not audio_input.times_words:
        raise InvalidRequest("the served model cannot time its words", "timestamp_granularities")
    listed = {language_code(name, audio_input.languages, "languages") for name in fields.languages}
    language = language_code(fields.language, audio_input.languages, "language")
    return TranscribeOptions(
        language=language or (next(iter(listed)) if len(listed) == 1 else None),
        languages=[] if None in listed else sorted(filter(None, listed)),
        prompt=" ".join(filter(None, [fields.prompt, ", ".join(fields.keywords)])),
        temperature=fields.temperature,
        translate=task == "translate",
        words=timed or wants_speakers(fields) or "subtitles" in fields.include,
        logprobs="logprobs" in fields.include,
    )


def wants_speakers(fields: TranscriptionOptions) -> bool:
    """OpenAI's diarizing model gives plain `text`, so its name asks only in the other formats."""
    if fields.diarize or fields.response_format == "diarized_json":
        return True
    implied = fields.model.strip().startswith(DIARIZING_MODEL) or fields.known_speaker_names
    return bool(implied) and fields.response_format != "text"


async def known_speakers(
    context: RequestContext,
    names: Sequence[str],
    references: Sequence[MediaSource],
    audio_input: AudioInputSpec,
) -> list[KnownSpeaker]:
    """The named speakers, with their clips decoded."""
    if len(names) != len(references):
        problem = f"there are {len(names)} known_speaker_names and {len(references)} references"
        raise InvalidRequest(f"{problem}; they go in pairs", "known_speaker_references")
    if not all(names):
        raise InvalidRequest("a speaker's name is blank", "known_speaker_names")
    known = []
    for number, (name, reference) in enumerate(zip(names, references, strict=True)):
        param = f"known_speaker_references[{number}]"
        clip = io.BytesIO(await read_clip(context, reference, param))
        recording = await MediaLoader(context).recording(clip, param, audio_input)
        known.append(KnownSpeaker(name, recording))
    return known


def chunking_of(fields: TranscriptionOptions) -> Chunking | None:
    """The request's own chunking, or None to leave it to the server."""
    strategy, chunking = fields.chunking_strategy, DEFAULT_CHUNKING
    if strategy.type != "server_vad":
        return None
    if strategy.threshold is not None:
        chunking = replace(chunking, threshold=strategy.threshold)
    if strategy.prefix_padding_ms is not None:
        chunking = replace(chunking, prefix_padding_seconds=strategy.prefix_padding_ms / 1000)
    if strategy.silence_duration_ms is not None:
        chunking = replace(chunking, silence_seconds=strategy.silence_duration_ms / 1000)
    return chunking
