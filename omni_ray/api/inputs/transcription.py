"""Turns a transcription request's fields into the thinker's options."""

from omni_ray.api.inputs.languages import language_code
from omni_ray.api.schemas.transcription import TranscriptionOptions, TranscriptionTask
from omni_ray.errors import InvalidRequest
from omni_ray.messages import TranscribeOptions
from omni_ray.stages import AudioInputSpec


def thinker_options(
    fields: TranscriptionOptions, audio_input: AudioInputSpec, task: TranscriptionTask
) -> TranscribeOptions:
    """Check the fields against each other, and against what the model can do."""
    if task == "translate" and not audio_input.translates:
        raise InvalidRequest("the served model cannot translate", "model")
    timed = fields.response_format in ("verbose_json", "srt", "vtt")
    if fields.stream and timed:
        raise InvalidRequest("a stream has only text: use json or text", "response_format")
    if "word" in fields.timestamp_granularities and fields.response_format != "verbose_json":
        raise InvalidRequest("word times need verbose_json", "timestamp_granularities")
    if "word" in fields.timestamp_granularities and not audio_input.times_words:
        raise InvalidRequest("the served model cannot time its words", "timestamp_granularities")
    listed = {language_code(name, audio_input.languages, "languages") for name in fields.languages}
    language = language_code(fields.language, audio_input.languages, "language")
    return TranscribeOptions(
        language=language or (listed.pop() if len(listed) == 1 else None),
        prompt=" ".join(filter(None, [fields.prompt, ", ".join(fields.keywords)])),
        temperature=fields.temperature,
        translate=task == "translate",
        words=timed,
    )
