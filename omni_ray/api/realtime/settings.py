"""A session's settings: what the client has set, over what suits the served models."""

import json
from collections.abc import Mapping
from typing import Any

from omni_ray.api.inputs.body import check_length, validated
from omni_ray.api.inputs.conversation import tool_fields
from omni_ray.api.realtime.wire import within
from omni_ray.api.routes.transcription import thinker_options
from omni_ray.api.schemas.chat import Function, Tool
from omni_ray.api.schemas.session import ChosenTool, Format, SessionFields, Transcription
from omni_ray.api.schemas.transcription import TranscriptionOptions
from omni_ray.api.service import COMMON_MODEL, Service
from omni_ray.errors import InvalidRequest
from omni_ray.media.raw import RATES
from omni_ray.pipeline import Voice
from omni_ray.voices.resolution import DEFAULT, fixed_voice

INSTRUCTIONS = "You are a voice assistant. Answer in one or two short sentences, in plain words."
VOICE = "audio.output.voice"
SWITCHES = ("turn_detection", "transcription")  # any other null restores the default
# Clients that name these models commit the audio themselves.
WITHOUT_VAD = ("gpt-realtime-whisper", "gpt-live-transcribe")
# Ignored like other unknown fields, these would turn a call into noise.
BETA_FIELDS = {
    "input_audio_format": "audio.input.format",
    "output_audio_format": "audio.output.format",
    "modalities": "output_modalities",
}


class Settings:
    """Checked against the served models, and never changed."""

    def __init__(self, service: Service, asked: Mapping[str, Any], duplex: bool = False) -> None:
        self._service, self.duplex = service, duplex
        self._tasks = {task for spec in service.pipeline.specs for task in spec.routes}
        for old, new in BETA_FIELDS.items():
            if asked.get(old) is not None:
                raise InvalidRequest(f"{old} is from the beta protocol; use {new}", old)
        given = validated(SessionFields, _merged({}, asked))
        self.asked = given.model_dump(exclude_unset=True)
        fields = self.fields = validated(SessionFields, _merged(self._defaults(given), self.asked))
        self.converses = fields.type == "realtime"
        self.spoken = "audio" in fields.output_modalities
        self.input, self.output = fields.audio.input, fields.audio.output
        for side, form in (("input", self.input.format), ("output", self.output.format)):
            if form.type == "audio/pcm" and form.rate not in (None, RATES[form.type]):
                raise InvalidRequest("PCM is at 24000 Hz", f"audio.{side}.format.rate")
        if not self.converses:
            service.pipeline.spec("transcribe", "type")
        # Naming a model that can only speak asks for speech with no LLM.
        self.only_reads = not self._names_chat_model(fields.model) or "chat" not in self._tasks
        self.audio_input = self._hearing(self.input.transcription or Transcription())
        self.voice = self._voice() if self.spoken and self.converses else None
        self.tools = self._tools()
        if duplex:
            self._check_duplex()
        self.size = len(json.dumps(self.asked, ensure_ascii=False))
        check_length(self.size, service.args.limits.text_characters, "instructions")

    def updated(self, changes: Mapping[str, Any]) -> "Settings":
        return Settings(self._service, _merged(self.asked, changes), self.duplex)

    def shown(self, session_id: str) -> dict[str, Any]:
        shown = self.fields.model_dump(exclude_none=True)
        audio = shown["audio"]
        audio["input"] = dict.fromkeys((*SWITCHES, "noise_reduction")) | audio["input"]
        audio["input"]["format"] = shown_format(self.input.format)
        audio["output"]["format"] = shown_format(self.output.format)
        if not self.converses:
            head = {"id": session_id, "object": "realtime.transcription_session"}
            return head | {"type": "transcription", "audio": {"input": audio["input"]}}
        unset = {"max_output_tokens": "inf", "tracing": None}
        return {"id": session_id, "object": "realtime.session"} | unset | shown

    def _defaults(self, given: SessionFields) -> dict[str, Any]:
        pipeline, tasks = self._service.pipeline, self._tasks
        kind = self.asked.get("type", "transcription" if tasks == {"transcribe"} else "realtime")
        heard: dict[str, Any] = dict.fromkeys(SWITCHES)
        if "transcribe" in tasks:
            heard = {"transcription": {"model": pipeline.spec("transcribe").name}}
            named = (given.audio.input.transcription or Transcription()).model or given.model
            if kind == "transcription" and named in WITHOUT_VAD:
                heard["turn_detection"] = None
        if self.duplex:
            heard["turn_detection"] = None
        voices = (*pipeline.spec("speak").voices, DEFAULT) if "speak" in tasks else ("",)
        return {
            "type": kind,
            "model": next(
                pipeline.spec(t).name for t in ("chat", "speak", "transcribe") if t in tasks
            ),
            "instructions": "" if self.duplex else INSTRUCTIONS,
            "output_modalities": ["audio" if "speak" in tasks else "text"],
            "audio": {"input": heard, "output": {"voice": voices[0]}},
        }

    def _check_duplex(self) -> None:
        if "duplex" not in self._tasks:
            raise InvalidRequest("no served model can listen while it speaks", "duplex")
        unfit = {
            "type": not self.converses,
            "tools": self.tools,
            "max_output_tokens": self.fields.max_output_tokens,
            "audio.output.speed": self.output.speed != 1,
        }
        for param in filter(unfit.get, unfit):
            raise InvalidRequest(f"in duplex, {param} must stay at its default", param)
        if rules := self.input.turn_detection:  # it only reports
            rules.create_response = rules.interrupt_response = False

    def _names_chat_model(self, name: str) -> bool:
        if COMMON_MODEL.fullmatch(name.strip()):
            return not name.startswith("tts-") and not name.endswith("-tts")
        return "chat" in (routes := self._service.named(name).routes) or "speak" not in routes

    def _hearing(self, asked: Transcription) -> dict[str, Any]:
        if "transcribe" not in self._tasks:
            return {}
        with within("audio.input.transcription"):
            audio_input = self._service.model("transcribe", asked.model or "").audio_input
            assert audio_input
            options = TranscriptionOptions.model_validate(asked.model_dump())
            return thinker_options(options, audio_input, "transcribe")

    def _voice(self) -> Voice:
        spec = self._service.pipeline.spec("speak", "output_modalities")
        name = self.output.voice
        if not spec.cloning:  # or the store is asked, by `lookups` and again for each response
            name = fixed_voice(spec, name, VOICE)
        return Voice(name, self.output.speed, words=spec.supports_speed)

    def _tools(self) -> dict[str, Any]:
        fields, choice = self.fields, self.fields.tool_choice
        if self.only_reads or not self.converses:
            return {}
        return tool_fields(
            [Tool(function=Function(**tool.model_dump())) for tool in fields.tools],
            Tool(function=Function(name=choice.name)) if isinstance(choice, ChosenTool) else choice,
            self._service.pipeline.spec("chat"),
        )


def shown_format(form: Format) -> dict[str, Any]:
    return {"type": form.type} | ({"rate": RATES[form.type]} if form.type == "audio/pcm" else {})


def _merged(old: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(old)
    for key, value in changes.items():
        if isinstance(value, Mapping):
            kept = old.get(key) if key != "format" else None  # another type has another rate
            merged[key] = _merged(kept if isinstance(kept, Mapping) else {}, value)
        elif value is None and key not in SWITCHES:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged
