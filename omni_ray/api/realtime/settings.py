"""A session's immutable settings: the client's, over defaults that suit the served models."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from omni_ray.api.inputs.body import check_length, validated
from omni_ray.api.inputs.conversation import ToolFields, tool_fields
from omni_ray.api.inputs.transcription import thinker_options
from omni_ray.api.realtime.wire import param_prefix
from omni_ray.api.schemas import session as schemas
from omni_ray.api.schemas.chat import Function, Tool
from omni_ray.api.schemas.transcription import TranscriptionOptions
from omni_ray.api.service import COMMON_MODEL, Service
from omni_ray.config import merge_patch
from omni_ray.errors import InvalidRequest
from omni_ray.media.raw import RATES
from omni_ray.messages import TranscribeOptions
from omni_ray.pipeline import Voice
from omni_ray.stages import ModelSpec, Task
from omni_ray.voices.choice import DEFAULT, VoiceChoice

INSTRUCTIONS = "You are a voice assistant. Answer in one or two short sentences, in plain words."
VOICE = "audio.output.voice"
NULLABLE = ("turn_detection", "transcription")  # null turns these off, and resets any other field
SHORTEST_IDLE_MS, LONGEST_IDLE_MS = 1000, 86_400_000
# Clients that name these models commit the audio themselves.
WITHOUT_VAD = ("gpt-realtime-whisper", "gpt-live-transcribe")
# Ignored like other unknown fields, these would turn a call into noise.
BETA_FIELDS = {
    "input_audio_format": "audio.input.format",
    "output_audio_format": "audio.output.format",
    "modalities": "output_modalities",
}
UNSUPPORTED = ("tracing", "include", "prompt", "reasoning")  # accepted, since clients send them
# How these are echoed where no LLM writes a reply to a prompt.
WITHOUT_REPLIES: dict[str, Any] = {
    "tools": [],
    "tool_choice": None,
    "parallel_tool_calls": None,
    "max_output_tokens": "inf",
    "truncation": None,
}
# A format is replaced whole, since another type has another rate.
_merge = partial(merge_patch, nullable=NULLABLE, atomic=("format",))


class SessionSettings:
    def __init__(self, service: Service, values: Mapping[str, Any], duplex: bool = False) -> None:
        self._service, self.duplex = service, duplex
        self._tasks = {task for spec in service.pipeline.specs for task in spec.routes}
        for old, new in BETA_FIELDS.items():
            if values.get(old) is not None:
                raise InvalidRequest(f"{old} is from the beta protocol; use {new}", old)
        client = validated(schemas.SessionFields, _merge({}, values))
        self.client_values = client.model_dump(exclude_unset=True)
        self._named = client.model  # unlike `fields.model`, never a default of ours
        merged = _merge(self._defaults(client), self.client_values)
        self.fields = validated(schemas.SessionFields, merged)
        self.transcription_only = self.fields.type == "transcription"
        self.spoken = "audio" in self.fields.output_modalities
        self.input, self.output = self.fields.audio.input, self.fields.audio.output
        for side, form in (("input", self.input.format), ("output", self.output.format)):
            if form.type == "audio/pcm" and form.rate not in (None, RATES[form.type]):
                raise InvalidRequest("PCM is at 24000 Hz", f"audio.{side}.format.rate")
        if self.transcription_only:
            service.pipeline.spec("transcribe", "type")
        # Naming a model that can only speak asks for speech with no LLM.
        chats = self._names_chat_model(self.fields.model) and "chat" in self._tasks
        self.tts_only = not chats or bool(self.fields.read_aloud)
        self.can_reply = not (self.transcription_only or self.tts_only)
        self.llm = self._model("chat") if "chat" in self._tasks else None
        self.asr, self.transcribe_options = self._transcription()
        self.voice = self._voice() if self.spoken and not self.transcription_only else None
        self.tools = self._tools() if self.can_reply else ToolFields()
        if duplex:
            self._check_duplex()
        if self.input.turn_detection:
            self._resolve_detection(self.input.turn_detection)
        if duplex or not self.input.turn_detection:
            self.input.noise_reduction = None  # it only helps a VAD that decides on turns
        self.size = len(json.dumps(self.client_values, ensure_ascii=False))
        check_length(self.size, service.args.limits.text_characters, "instructions")

    @property
    def multimodal(self) -> bool:
        """Whether the chat model takes audio itself."""
        return bool(self.llm and self.llm.multimodal)

    def updated(self, changes: Mapping[str, Any]) -> "SessionSettings":
        return SessionSettings(self._service, _merge(self.client_values, changes), self.duplex)

    def to_json(self, session_id: str) -> dict[str, Any]:
        """The session as the client gets it back. A field that has no effect is null."""
        values = self.fields.model_dump(exclude_none=True)
        audio = values["audio"]
        audio["input"] = self._input_json(audio["input"])
        audio["output"]["format"] = format_json(self.output.format)
        if self.transcription_only:
            head = {"id": session_id, "object": "realtime.transcription_session", "include": None}
            return head | {"type": "transcription", "audio": {"input": audio["input"]}}
        unset = {"max_output_tokens": "inf", "read_aloud": None}
        values = unset | values | dict.fromkeys(UNSUPPORTED)
        values["output_modalities"] = ["audio" if self.spoken else "text"]
        if self.duplex or self.tts_only:
            values |= WITHOUT_REPLIES
            values |= {"read_aloud": None} if self.duplex else {"instructions": None}
        if "speak" not in self._tasks:
            audio["output"] |= {"voice": None, "speed": None}
        return {"id": session_id, "object": "realtime.session"} | values

    def _input_json(self, values: dict[str, Any]) -> dict[str, Any]:
        off = dict.fromkeys((*NULLABLE, "noise_reduction"))
        values = off | (values if self.asr else {}) | {"format": format_json(self.input.format)}
        if detection := values["turn_detection"]:
            detection = {"eagerness": None, "idle_timeout_ms": None} | detection
            if self.duplex or self.transcription_only:
                detection["barge_in"] = None
            if self.transcription_only:
                detection["interrupt_response"] = None
            if not self.can_reply:
                detection["create_response"] = None
            values["turn_detection"] = detection
        transcription = values["transcription"] or {}
        if transcription.get("language") and transcription.get("languages"):
            transcription["languages"] = None
        return values

    def _model(self, task: Task) -> ModelSpec:
        """The one that the session's `model` names, if that does this task, or else the default."""
        return self._service.chosen(task, self._named) or self._service.pipeline.spec(task)

    def _defaults(self, client: schemas.SessionFields) -> dict[str, Any]:
        pipeline, tasks = self._service.pipeline, self._tasks
        default_kind = "transcription" if tasks == {"transcribe"} else "realtime"
        kind = self.client_values.get("type", default_kind)
        audio_input: dict[str, Any] = dict.fromkeys(NULLABLE)
        if "transcribe" in tasks:
            audio_input = {"transcription": {"model": self._model("transcribe").name}}
            named = client.audio.input.transcription
            model = (named and named.model) or client.model
            if kind == "transcription" and model in WITHOUT_VAD:
                audio_input["turn_detection"] = None
        if self.duplex:
            audio_input["turn_detection"] = None
        voices = (*self._model("speak").voices, DEFAULT) if "speak" in tasks else ("",)
        models = [pipeline.spec(t).name for t in ("chat", "speak", "transcribe") if t in tasks]
        return {
            "type": kind,
            "model": models[0],
            "instructions": "" if self.duplex else INSTRUCTIONS,
            "output_modalities": ["audio" if "speak" in tasks else "text"],
            "audio": {"input": audio_input, "output": {"voice": voices[0]}},
        }

    def _check_duplex(self) -> None:
        if "duplex" not in self._tasks:
            raise InvalidRequest("no served model can listen while it speaks", "duplex")
        changed = {
            "type": self.transcription_only,
            "read_aloud": self.fields.read_aloud,
            "tools": self.tools.get("tools"),
            "max_output_tokens": self.fields.max_output_tokens,
            "audio.output.speed": self.output.speed != 1,
        }
        if param := next(filter(changed.get, changed), None):
            raise InvalidRequest(f"in duplex, {param} must stay at its default", param)
        if detection := self.input.turn_detection:  # it only reports turns
            detection.create_response = detection.interrupt_response = False

    def _resolve_detection(self, detection: schemas.TurnDetection) -> None:
        """Give each field the value that takes effect, or None, so that the echo is true."""
        detection.barge_in = detection.barge_in or self._service.args.barge_in
        semantic = detection.type == "semantic_vad"
        detection.eagerness = (detection.eagerness or "auto") if semantic else None
        timeout = min(detection.idle_timeout_ms or 0, LONGEST_IDLE_MS)
        prompts = timeout > 0 and not (self.transcription_only or self.duplex)
        detection.idle_timeout_ms = max(timeout, SHORTEST_IDLE_MS) if prompts else None

    def _names_chat_model(self, name: str) -> bool:
        if self._service.chosen("chat", name):
            return True
        if self._service.chosen("speak", name):
            return False
        if COMMON_MODEL.fullmatch(name.strip()):
            return not name.startswith("tts-") and not name.endswith("-tts")
        self._service.named(name)  # an ASR model, unless this raises
        return True

    def _transcription(self) -> tuple[ModelSpec | None, TranscribeOptions]:
        if "transcribe" not in self._tasks:
            return None, TranscribeOptions()
        fields = self.input.transcription or schemas.InputTranscription()
        with param_prefix("audio.input.transcription"):
            name = fields.model or self._model("transcribe").name
            spec = self._service.model("transcribe", name)
            assert spec.audio_input
            options = TranscriptionOptions.model_validate(fields.model_dump())
            return spec, thinker_options(options, spec.audio_input, "transcribe")

    def _voice(self) -> Voice:
        pipeline = self._service.pipeline
        pipeline.spec("speak", "output_modalities")
        chosen = self._service.chosen("speak", self._named)
        voice = Voice(self.output.voice, self.output.speed, model=chosen.name if chosen else "")
        choice = VoiceChoice(pipeline, voice, VOICE)
        # `lookups` asks the store, and so does each response.
        return voice if choice.may_be_cloned else choice.built_in()

    def _tools(self) -> ToolFields:
        choice: str | Tool | schemas.ChosenTool = self.fields.tool_choice
        if isinstance(choice, schemas.ChosenTool):
            choice = Tool(function=Function(name=choice.name))
        tools = [Tool(function=Function(**tool.model_dump())) for tool in self.fields.tools]
        return tool_fields(tools, choice, self._model("chat"), self.fields.parallel_tool_calls)


def format_json(form: schemas.RealtimeAudioFormat) -> dict[str, Any]:
    return {"type": form.type} | ({"rate": RATES[form.type]} if form.type == "audio/pcm" else {})
