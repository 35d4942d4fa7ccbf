"""`Pipeline`: chains the stage calls of each task, so that the stages of a request overlap."""

import asyncio
import copy
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

from omni_ray.config import LexiconConfig
from omni_ray.errors import InvalidRequest, OmniError, UnknownModel
from omni_ray.messages import (
    AudioChunk,
    Chunk,
    Chunks,
    DuplexAudio,
    DuplexText,
    ReadingOptions,
    ReplyChunk,
    SpeakerEmbeddings,
    Stream,
    TalkerOptions,
    TextInput,
    TranscribeOptions,
    TranscriptChunk,
    VocoderOptions,
    VoiceClip,
    VoiceFeatures,
)
from omni_ray.payload import Message, Payload
from omni_ray.pipeline.conditioning import Conditioning
from omni_ray.pipeline.empty_audio import check_reply_has_audio, check_speech_has_audio
from omni_ray.pipeline.encoder_cache import CachedMedia, encode_missing, load_media
from omni_ray.pipeline.job import Job, Span, Voice
from omni_ray.pipeline.observer import observed
from omni_ray.pipeline.review import reviewed
from omni_ray.pipeline.tempo import at_speed
from omni_ray.pipeline.usage import UsageMeter, counting_characters
from omni_ray.rpc.caller import CallTarget, StageCaller
from omni_ray.rpc.protocol import Source, StageClient
from omni_ray.runtime.metrics import Metrics, NoMetrics
from omni_ray.runtime.streams import merge, stream_of, until_none
from omni_ray.stages import DIARIZE, ROLES, WATERMARK, ModelSpec, StageName, Task

HEALTH_SECONDS = 5
Options = Mapping[str, Any]  # a message from `omni_ray.messages`, or a mapping of its fields
StageOptions = Mapping[StageName, Options]
T = TypeVar("T", bound=Payload)
Out = TypeVar("Out", bound=Message)
Text = TypeVar("Text", bound=ReplyChunk)
Audio = TypeVar("Audio", bound=AudioChunk)


class Pipeline:
    """Routes requests through stages, on Ray or in this process. Closing a stream cancels it."""

    def __init__(
        self,
        specs: Sequence[ModelSpec],
        stages: Mapping[StageName, StageClient],
        timeout: float = 120,
        metrics: Metrics | None = None,
        generation: float = 0,
        lexicon: LexiconConfig | None = None,
    ) -> None:
        """A call fails after `timeout` seconds without progress.

        The first of `specs` for a task is its default. `generation` is as in `Inventory`.
        """
        self._generation = float(generation)
        self._lexicon = lexicon.model_dump_json(exclude_none=True) if lexicon else None
        self.specs = tuple(specs)
        self.stages = stages
        self.last_called: dict[StageName, float] = {}  # on the monotonic clock
        # The stage calls that have had input and given no output yet, by the span's `id`.
        self.waiting: dict[int, Span] = {}
        self._timeout = timeout
        self._metrics = metrics or NoMetrics()
        self._quarantines = {stage: asyncio.Lock() for stage in stages}

    def spec(self, task: Task, param: str = "model") -> ModelSpec:
        """The default model for this task. If there is none, the request's `param` is at fault."""
        for spec in self.specs:
            if task in spec.routes:
                return spec
        raise InvalidRequest(
            f"this server cannot {task}: its config has no `{ROLES[task]}` model", param
        )

    def using(self, spec: ModelSpec) -> "Pipeline":
        """A view of this pipeline in which that model does its tasks. It shares all else."""
        view = copy.copy(self)
        view.specs = (spec, *(other for other in self.specs if other is not spec))
        return view

    def models(self, task: Task) -> list[ModelSpec]:
        """Every model that can do this task, the default first."""
        return [spec for spec in self.specs if task in spec.routes]

    def speaker(self, voice: Voice) -> ModelSpec:
        """The model that speaks in this voice."""
        if not voice.model:
            return self.spec("speak")
        for spec in self.models("speak"):
            if spec.name == voice.model:
                return spec
        raise UnknownModel(f"there is no model '{voice.model}' that speaks", "voice")

    def transcribe(self, job: Job, windows: Source, options: Options) -> Stream[TranscriptChunk]:
        """Transcribe a stream of `AudioInput`, with `TranscribeOptions`. See `review`."""

        def once(windows: Source, options: Options) -> Stream[TranscriptChunk]:
            stages: StageOptions = {"encoder": {}, "thinker": options}
            return self._route("transcribe", job, windows, stages, TranscriptChunk)

        return reviewed(once, windows, TranscribeOptions.of(options))

    def embed_speakers(self, job: Job, speech: Source) -> Stream[SpeakerEmbeddings]:
        """The speaker embeddings of a stream of `SpeechSpans`, one chunk for each."""
        if not (model := self.spec("transcribe").speaker_encoder):
            raise InvalidRequest(
                "this server cannot tell speakers apart: its config turns `speaker_encoder` off",
                "response_format",
            )
        caller = self._caller("encoder", job, Payload(task=DIARIZE, model=model), speech)
        timing = Span("encoder", DIARIZE, 0)
        return observed(caller, timing, model, job, self.waiting, SpeakerEmbeddings.of)

    def speak(self, job: Job, text: Source, voice: Voice, live: bool = False) -> Stream[AudioChunk]:
        """Speak a stream of `TextInput`. `live` says that the text is still being generated."""
        reading = ReadingOptions(lexicon=self._lexicon)
        if not voice.normalise:
            reading = replace(reading, normalise=False)
        speech = _speech_options(voice, live)
        talker = Payload(speech["talker"], **reading)
        stages: StageOptions = {**speech, "thinker": reading, "talker": talker}
        view = self.using(self.speaker(voice))
        conditioning = view._conditioning(job, voice)
        text = counting_characters(text, job.usage, view.spec("speak").name)

        def speak(text: Source) -> Stream[AudioChunk]:
            return view._audio("speak", job, text, stages, voice.speed, conditioning)

        if "thinker" in view.spec("speak").routes["speak"]:
            return check_speech_has_audio(text, speak)
        return speak(text)

    def chat(
        self,
        job: Job,
        options: Options,
        voice: Voice | None = None,
        media: Sequence[Options] | Sequence[CachedMedia] = (),
    ) -> Stream[ReplyChunk | AudioChunk]:
        """Generate a reply, with `ChatOptions`. With a voice, its audio comes between its text.

        `media` is each `MediaInput` of a multimodal model's conversation, in order. As
        `CachedMedia`, each is encoded only in the first turn that has it.
        """
        stages: StageOptions = {"thinker": options}
        inputs = self._thinker_inputs(job, media)
        if voice and "talker" in self.spec("chat").routes["chat"]:
            return check_reply_has_audio(
                self._with_own_talker("chat", job, inputs, stages, voice, ReplyChunk, AudioChunk)
            )
        reply = self._route("chat", job, inputs, stages, ReplyChunk)
        if not voice:
            return reply
        view = self.using(self.speaker(voice))
        return view._with_speech(reply, _text_of, partial(view.speak, job, voice=voice, live=True))

    def converse(
        self, job: Job, units: Source, options: Options, voice: Voice | None
    ) -> Stream[DuplexText | DuplexAudio]:
        """Hold a duplex conversation, with `DuplexOptions`, for as long as `DuplexInput` comes."""
        stages: StageOptions = {"encoder": {}, "thinker": options}
        if voice:
            return self._with_own_talker(
                "duplex", job, units, stages, voice, DuplexText, DuplexAudio
            )
        return self._route("duplex", job, units, stages, DuplexText)

    async def health(
        self, stages: Collection[StageName] | None = None
    ) -> dict[StageName, dict[str, Any]]:
        """Ask one replica of each of these stages, or of all."""
        names = list(self.stages if stages is None else stages)
        reports = await asyncio.gather(*(_stage_health(self.stages[name]) for name in names))
        return dict(zip(names, reports, strict=True))

    def _thinker_inputs(self, job: Job, media: Sequence[Options] | Sequence[CachedMedia]) -> Source:
        """A chat's media, through the encoder if the model has one."""

        def encode(inputs: Source) -> Chunks:
            return self._route("chat", job, inputs, {"encoder": {}}, Chunk)

        spec = self.spec("chat")
        has_encoder = "encoder" in spec.routes["chat"]
        if cached := [each for each in media if isinstance(each, CachedMedia)]:
            return encode_missing(cached, spec.id, encode) if has_encoder else load_media(cached)
        inputs = stream_of(cast(Sequence[Options], media))
        return encode(inputs) if media and has_encoder else inputs

    def _with_own_talker(
        self,
        task: Task,
        job: Job,
        source: Source,
        stages: StageOptions,
        voice: Voice,
        text_type: type[Text],
        audio_type: type[Audio],
    ) -> Stream[Text | Audio]:
        """An omni model's reply, whose talker reads the thinker's states instead of its text."""
        conditioning = self._conditioning(job, voice)
        thinking: StageOptions = {**stages, "thinker": {**stages["thinker"], "spoken": True}}
        reply = self._route(task, job, source, thinking, text_type, conditioning)

        def speak(states: Source) -> Stream[Audio]:
            speech = _speech_options(voice)
            if task == "duplex":  # whose audio keeps time with the caller's, so is never stretched
                return self._route(task, job, states, speech, audio_type, conditioning)
            audio = self._audio(task, job, states, speech, voice.speed, conditioning)
            return cast(Stream[Audio], audio)

        return self._with_speech(reply, _states_of, speak)

    def _audio(
        self,
        task: Task,
        job: Job,
        source: Source,
        stages: StageOptions,
        speed: float,
        conditioning: Conditioning | None,
    ) -> Stream[AudioChunk]:
        """A route that ends in the vocoder. Its audio is stretched if the talker ignores `speed`.

        Stretching would weaken a watermark, so that audio goes back to the stage to be marked.
        FFmpeg's filter cannot save its state, so in the vocoder it would not survive a crash.
        """
        spec = self.spec(task)
        if speed == 1 or spec.supports_speed:
            return self._route(task, job, source, stages, AudioChunk, conditioning)
        talker = Payload(stages["talker"], speed=1.0)  # so that the speed is applied only once
        vocoder = Payload(stages["vocoder"], defer_watermark=spec.watermarked)
        stages = {**stages, "talker": talker, "vocoder": vocoder}
        audio = at_speed(self._route(task, job, source, stages, AudioChunk, conditioning), speed)
        return self._watermark(job, spec, audio) if spec.watermarked else audio

    def _watermark(self, job: Job, spec: ModelSpec, audio: Source) -> Stream[AudioChunk]:
        caller = self._caller("vocoder", job, Payload(task=WATERMARK, model=spec.id), audio)
        unbilled = replace(job, usage=UsageMeter())  # the vocoder's call has counted this audio
        timing = Span("vocoder", WATERMARK, 0)
        return observed(caller, timing, spec.name, unbilled, self.waiting, AudioChunk.of)

    def _with_speech(
        self,
        reply: Stream[Text],
        talker_input: Callable[[ReplyChunk], Payload | None],
        speak: Callable[[Source], Stream[Audio]],
    ) -> Stream[Text | Audio]:
        """Send a reply to the client and to the talker at once, and merge in its audio."""
        # Unbounded, so that text never waits for speech. A reply's length bounds it.
        unspoken: asyncio.Queue[Payload | None] = asyncio.Queue()

        async def text() -> Stream[Text]:
            async with aclosing(reply):
                # Once text has gone out, it is too late for an error status.
                for stage in self.spec("speak").routes["speak"]:
                    await self.stages[stage].check()
                async for chunk in reply:
                    if part := talker_input(chunk):
                        unspoken.put_nowait(part)
                    yield chunk
            unspoken.put_nowait(None)

        return merge(text(), speak(until_none(unspoken)))

    def _conditioning(self, job: Job, voice: Voice) -> Conditioning | None:
        if not voice.sample:
            return None
        clips = [VoiceClip(clip=voice.sample.clip)]
        return Conditioning(
            lambda: self._route("speak", job, stream_of(clips), {"encoder": {}}, VoiceFeatures)
        )

    def _route(
        self,
        task: Task,
        job: Job,
        source: Source,
        options: StageOptions,
        output_type: type[Out],
        conditioning: Conditioning | None = None,
    ) -> Stream[Out]:
        """Chain a call to each stage of the task's route that has an entry in `options`."""
        spec = self.spec(task)

        def call(stage: StageName, inputs: Source, parse: Callable[[Payload], T]) -> Stream[T]:
            if conditioning and stage != "encoder":
                inputs = conditioning.before(inputs, stage)
            request = Payload(options[stage], task=task, model=spec.id)
            caller = self._caller(stage, job, request, inputs)
            return observed(caller, Span(stage, task, 0), spec.name, job, self.waiting, parse)

        *earlier, last = (stage for stage in spec.routes[task] if stage in options)
        for stage in earlier:
            source = call(stage, source, Payload)
        return call(last, source, output_type.of)

    def _caller(self, stage: StageName, job: Job, request: Payload, inputs: Source) -> StageCaller:
        self.last_called[stage] = time.monotonic()
        request = Payload(request, generation=self._generation, seed=job.seed, turn=job.turn)
        request = Payload(request, priority=job.priority.value)
        client, quarantine = self.stages[stage], self._quarantines[stage]
        if request["task"] == WATERMARK:  # it must not hold up the vocoder's call that feeds it
            quarantine = asyncio.Lock()
        target = CallTarget(
            stage, client, job.id, request, self._timeout, quarantine, self._metrics
        )
        return StageCaller(target, inputs)


def _text_of(chunk: ReplyChunk) -> TextInput | None:
    return TextInput(text=chunk.text) if chunk.text else None


def _states_of(chunk: ReplyChunk) -> Payload | None:
    if isinstance(chunk, DuplexText) and chunk.reply is None:  # the model is listening
        return None
    return Payload(chunk, text=None, tokens=None, tool_calls=None)


def _speech_options(voice: Voice, live: bool = False) -> StageOptions:
    talker = TalkerOptions(voice=voice.name, speed=voice.speed, words=voice.words, live=live)
    if voice.sample:
        talker = replace(talker, ref_text=voice.sample.text, instructions=voice.instructions)
    return {"talker": talker, "vocoder": VocoderOptions(voice=voice.name)}


async def _stage_health(stage: StageClient) -> dict[str, Any]:
    try:
        async with asyncio.timeout(HEALTH_SECONDS):
            return {"status": "ok", **await stage.health()}
    except TimeoutError:
        return {"status": "unavailable", "reason": f"no replica answered in {HEALTH_SECONDS} s"}
    except OmniError as error:
        return {"status": "unavailable", "reason": error.message}
