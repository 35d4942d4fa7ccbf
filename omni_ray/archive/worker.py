"""One worker of a batch: a model's stages in one process, and the server's own code around them."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.media import MediaLoader
from omni_ray.api.inputs.transcription import thinker_options
from omni_ray.api.outputs.transcript import TranscriptOutput
from omni_ray.api.schemas.speech import SpeechFields
from omni_ray.api.schemas.transcription import TranscriptionOptions
from omni_ray.api.synthesis import Synthesizer
from omni_ray.archive.job import BatchJob
from omni_ray.archive.listing import InputFile
from omni_ray.archive.places import Place
from omni_ray.archive.rows import ResultRow, TimedText
from omni_ray.archive.texts import read_text
from omni_ray.errors import OmniError
from omni_ray.in_process import LocalStage
from omni_ray.media.recording import scratch_file
from omni_ray.models import load_stage
from omni_ray.models.plan import StagePlan
from omni_ray.pipeline.recordings import transcribe_channels
from omni_ray.pipeline.speakers import KnownSpeaker
from omni_ray.stages import Runtime, StageName


@dataclass(frozen=True)
class FileResult:
    row: ResultRow
    audio: bytes | None = None  # for the driver to write, so only it needs the output


def blank_row(job: BatchJob, source: Place, file: InputFile, error: str | None = None) -> ResultRow:
    return ResultRow(
        path=file.name,
        input=source.url,
        size=file.size,
        modified=file.modified,
        task=job.task,
        model=job.model.spec.name,
        options=job.flags,
        error=error,
    )


class BatchWorker:
    """Works on several files at once, so that the stages batch them as they batch requests."""

    def __init__(
        self, job: BatchJob, source: Place, plans: Sequence[StagePlan], threads: int, gpus: float
    ) -> None:
        self._job, self._source = job, source
        self.runtimes: dict[StageName, Runtime] = {}
        self.stages: dict[StageName, LocalStage] = {}
        for plan in plans:
            # The plan has the stage's share. The runtime's would bind the whole process to it.
            runtime = Runtime(plan.stage, threads, gpus=gpus if plan.gpus else 0)
            self.runtimes[plan.stage] = runtime
            self.stages[plan.stage] = LocalStage(runtime, load_stage(job.models, runtime, plan))
        job.model.adopt_commit()
        self._service = job.service(self.stages)

    async def process(self, file: InputFile) -> FileResult:
        """A file that fails gets a row with its error."""
        context, fields = RequestContext(self._service, "batch"), self._job.fields
        row = blank_row(self._job, self._source, file)
        try:
            async with context.resources:
                data = context.resources.enter_context(await asyncio.to_thread(self._open, file))
                if isinstance(fields, SpeechFields):
                    return await self._speak(context, fields, data, row)
                return FileResult(await self._transcribe(context, fields, data, row))
        except Exception as cause:
            return FileResult(blank_row(self._job, self._source, file, context.fail(cause).reason))

    def _open(self, file: InputFile) -> IO[bytes]:
        if not self._source.is_local:
            self._source.at(file.location).copy_to(copy := scratch_file())
            return copy
        try:
            return Path(file.location).open("rb")
        except FileNotFoundError:
            raise OmniError("a worker cannot find it; every node must see the input") from None
        except OSError as error:
            raise OmniError(error.strerror or str(error)) from None

    async def _transcribe(
        self, context: RequestContext, fields: TranscriptionOptions, data: IO[bytes], row: ResultRow
    ) -> ResultRow:
        service, audio_input = self._service, self._job.model.spec.audio_input
        assert audio_input and self._job.task != "speak"
        options = thinker_options(fields, audio_input, self._job.task)
        channels = await MediaLoader(context).channels(data, "file", audio_input)
        known: list[KnownSpeaker] | None = [] if fields.diarize else None
        chunks = transcribe_channels(
            service.pipeline, context.job(), channels, options, service.media_pool, known=known
        )
        async with aclosing(chunks):
            windows = [window async for window in chunks]
        seconds, names = channels[0].seconds, audio_input.languages
        output = TranscriptOutput(fields, options, seconds, names, fields.diarize)
        transcript = await asyncio.to_thread(output.transcript, windows)
        row.duration, row.text = transcript.duration, transcript.text
        row.language = transcript.languages[0].code if transcript.languages else None
        row.segments = [
            TimedText(start=it.start, end=it.end, text=it.text.strip(), speaker=it.speaker)
            for it in transcript.segments or ()
        ]
        if transcript.words is not None:
            row.words = [
                TimedText(start=it.start, end=it.end, text=it.word, speaker=it.speaker)
                for it in transcript.words
            ]
        return row

    async def _speak(
        self, context: RequestContext, fields: SpeechFields, data: IO[bytes], row: ResultRow
    ) -> FileResult:
        text = await asyncio.to_thread(read_text, data)
        synthesizer = await Synthesizer.of(context, fields)
        with scratch_file() as audio:
            row.duration = round(await synthesizer.write(context, "batch", text, audio), 3)
            audio.seek(0)
            return FileResult(row, await asyncio.to_thread(audio.read))
