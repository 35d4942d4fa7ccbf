"""`BatchJob`: what `omni-ray batch` does to each file, and the config's models that do it."""

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import validated
from omni_ray.api.inputs.transcription import thinker_options
from omni_ray.api.schemas.speech import SpeechFields
from omni_ray.api.schemas.transcription import TranscriptionOptions
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.api.synthesis import Synthesizer
from omni_ray.archive.listing import RECORDINGS, TEXTS, FileKind
from omni_ray.archive.rows import BatchTask
from omni_ray.config import Args, Settings
from omni_ray.errors import ConfigError
from omni_ray.media.encode import FormatName
from omni_ray.models import open_models, stages_of
from omni_ray.models.base import Model
from omni_ray.pipeline import Pipeline
from omni_ray.rpc.protocol import StageClient
from omni_ray.stages import StageName

# These protect a server from its clients. A batch keeps only those that its config sets.
NO_LIMITS = {"audio_bytes": 2**50, "audio_seconds": 1e9}


class TaskOptions(Settings):
    """The command's flags for the task."""

    task: BatchTask | None = None
    model: str = ""
    language: str = ""
    diarize: bool = False
    words: bool = False
    voice: str = ""
    speed: float = 1
    seed: int | None = None
    audio_format: FormatName = "mp3"

    @property
    def flags(self) -> str:
        """Those that shape a result, besides the task and the model, as they would be typed."""
        given = self.model_dump(exclude_defaults=True, exclude={"task", "model"})
        named = {f"--{name.replace('_', '-')}": value for name, value in given.items()}
        return " ".join(flag if it is True else f"{flag} {it}" for flag, it in named.items())


@dataclass(frozen=True)
class BatchJob:
    """A task with checked options. It has no weights, and is pickled to each worker."""

    task: BatchTask
    fields: TranscriptionOptions | SpeechFields  # as a request to the server would have them
    flags: str
    args: Args
    models: Sequence[Model]

    @classmethod
    def of(cls, args: Args, options: TaskOptions) -> Self:
        """Raises for an option that would fail on every file."""
        task = options.task or ("transcribe" if args.asr or args.omni else "speak")
        args = _only_for(task, args)
        job = cls(task, _fields(task, options), options.flags, args, open_models(args))
        name = job._chosen_model()
        return replace(job, models=[model for model in job.models if model.spec.name == name])

    @property
    def model(self) -> Model:
        return self.models[0]

    @property
    def kind(self) -> FileKind:
        return TEXTS if self.task == "speak" else RECORDINGS

    @property
    def stages(self) -> Sequence[StageName]:
        """A cloned voice needs the encoder too, so speech loads them all."""
        return (
            stages_of(self.models) if self.task == "speak" else self.model.spec.routes["transcribe"]
        )

    def service(self, stages: Mapping[StageName, StageClient]) -> Service:
        specs, args = [model.spec for model in self.models], self.args
        pipeline = Pipeline(specs, stages, args.limits.stage_seconds, lexicon=args.lexicon)
        return Service(pipeline, args, Signer(secrets.token_hex()))

    def _chosen_model(self) -> str:
        service = self.service({})
        if isinstance(self.fields, SpeechFields):
            synthesizer = asyncio.run(Synthesizer.of(RequestContext(service, "check"), self.fields))
            return service.pipeline.speaker(synthesizer.voice).name
        spec = service.model("transcribe", self.fields.model)
        assert spec.audio_input and self.task != "speak"
        thinker_options(self.fields, spec.audio_input, self.task)
        if self.fields.diarize and not spec.speaker_encoder:
            raise ConfigError("--diarize needs the config's `speaker_encoder`")
        return spec.name


def _only_for(task: BatchTask, args: Args) -> Args:
    """The config without the models that the task does not use, so that none is downloaded."""
    role, unused = ("tts", ["asr"]) if task == "speak" else ("asr", ["tts", "watermark"])
    if not args.omni and role not in args.roles:
        raise ConfigError(f"the config cannot {task}: it has no `{role}` model")
    limits = args.limits.model_copy(update=NO_LIMITS | args.limits.model_dump(exclude_unset=True))
    changes = dict.fromkeys(["llm", "turn_detector", *unused]) | {"limits": limits}
    return args.model_copy(update=changes)


def _fields(task: BatchTask, options: TaskOptions) -> TranscriptionOptions | SpeechFields:
    given = options.model_dump(exclude_defaults=True)
    speech, transcription = (
        ("voice", "speed", "seed", "audio_format"),
        ("language", "diarize", "words"),
    )
    for name in transcription if task == "speak" else speech:
        if name in given:
            raise ConfigError(f"--{name.replace('_', '-')} is not for --task {task}")
    if task == "speak":
        return validated(SpeechFields, given | {"response_format": options.audio_format})
    timed = {"timestamp_granularities": ["word"] if options.words else []}
    return validated(TranscriptionOptions, given | timed | {"response_format": "verbose_json"})
