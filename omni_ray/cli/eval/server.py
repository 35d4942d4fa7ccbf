"""One model of an OpenAI-compatible server, and the three requests that the sets send it."""

import base64
import json
import mimetypes
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from omni_ray.cli.client import Client
from omni_ray.cli.eval.results import FailureKind, SampleFailed
from omni_ray.errors import OmniError

Body = TypeVar("Body", bound=BaseModel)


class _Transcription(BaseModel):
    text: str


class _Message(BaseModel):
    content: str | None = None


class ChatChoice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _ChatCompletion(BaseModel):
    choices: list[ChatChoice] = Field(min_length=1)


@dataclass(frozen=True)
class ServedModel:
    client: Client
    name: str  # empty leaves the choice to the server
    extra: Mapping[str, Any] = field(default_factory=dict)  # these override a request's fields

    def transcribe(self, file_name: str, audio: bytes, language: str) -> str:
        fields = self._fields({"language": language, "response_format": "json", "temperature": 0})
        form = {k: v if isinstance(v, str) else json.dumps(v) for k, v in fields.items()}
        reply = self._post("audio/transcriptions", data=form, files={"file": (file_name, audio)})
        return _parse(_Transcription, reply, "a transcription").text

    def speak(self, text: str, voice: Mapping[str, str]) -> bytes:
        """An audio file. Not raw PCM, whose rate differs between servers."""
        fields = self._fields({"input": text, "response_format": "wav", **voice})
        return self._post("audio/speech", json=fields)

    def chat(self, request: Mapping[str, Any]) -> ChatChoice:
        reply = self._post("chat/completions", json=self._fields(request))
        return _parse(_ChatCompletion, reply, "a chat completion").choices[0]

    def _fields(self, own: Mapping[str, Any]) -> dict[str, Any]:
        fields = {"model": self.name or None, **own, **self.extra}
        return {name: value for name, value in fields.items() if value is not None}

    def _post(self, route: str, **options: Any) -> bytes:
        with self.client.post(route, **options) as response:
            return response.read()


def choose_model(client: Client, task: str, named: str, flag: str = "--model") -> str:
    """The model to score. Asking for the list also finds a wrong URL or key before the run."""
    listed = client.models()
    if named or not listed:
        return named
    names = [str(model.get("id")) for model in listed]
    if any("tasks" in model for model in listed):  # omni-ray, which lists a default first
        for name, model in zip(names, listed, strict=True):
            if task in (model.get("tasks") or ()):
                return name
        raise OmniError(f"none of the server's models can {task}: it has {', '.join(names)}")
    if len(names) > 1:
        raise OmniError(f"choose one of the server's models with {flag}: {', '.join(names[:20])}")
    return names[0]


def base64_of(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def data_url(path: Path) -> str:
    kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
    return f"data:{kind.replace('/x-', '/')};base64,{base64_of(path)}"


def _parse(body_type: type[Body], reply: bytes, wanted: str) -> Body:
    try:
        return body_type.model_validate_json(reply)
    except ValidationError:
        start = reply[:200].decode(errors="replace")
        raise SampleFailed(FailureKind.PARSE, f"the reply is not {wanted}: {start!r}") from None
