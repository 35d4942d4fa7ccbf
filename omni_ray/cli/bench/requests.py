"""One timed request of each kind. Both OpenAI's streams and vLLM-Omni's are understood."""

import base64
import io
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import soundfile

from omni_ray.cli.bench.material import Clip
from omni_ray.cli.client import Client, events
from omni_ray.cli.reference_models import ASR_RATE, wav
from omni_ray.errors import OmniError
from omni_ray.media.raw import pack

RAW_TYPES = ("audio/pcm", "audio/l16", "audio/raw", "application/octet-stream", "")


@dataclass
class Outcome:
    """What one request measured. Times are seconds from the request."""

    rate: int = 24_000
    first: float | None = None  # audio, or text if none was asked for
    total: float = 0.0
    stall: float = 0.0  # the longest wait of a player that starts with the first audio
    playing_until: float = 0.0
    seconds: float = 0.0  # of audio, spoken or transcribed
    pcm: bytearray = field(default_factory=bytearray)
    tokens: int = 0
    text: str = ""  # what the audio should say
    transcript: str | None = None  # what it was heard to say
    language: str = "en"
    error: str | None = None
    silence: float | None = None  # from a barge-in

    @property
    def wer_case(self) -> tuple[str, str, str]:
        return self.text, self.transcript or "", self.language

    def play(self, pcm: bytes, now: float) -> None:
        if not pcm:
            return
        if self.first is None:
            self.first = self.playing_until = now
        self.stall = max(self.stall, now - self.playing_until)
        self.playing_until = max(self.playing_until, now) + len(pcm) / 2 / self.rate
        self.seconds += len(pcm) / 2 / self.rate
        self.pcm += pcm


@dataclass(frozen=True)
class Requests:
    """Sends timed requests. Each public method is the benchmark task of that name."""

    client: Client
    models: Mapping[str, str]  # by the task that a model does
    voice: str = "alloy"
    rate: int = 24_000
    max_tokens: int = 64
    extra: Mapping[str, Any] = field(default_factory=dict)

    def speech(self, text: str) -> Outcome:
        body = {"model": self.models["speak"], "input": text, "voice": self.voice}
        body |= {"response_format": "pcm", "stream_format": "audio", **self.extra}
        outcome, started = Outcome(self.rate, text=text), time.perf_counter()
        with self.client.post("audio/speech", json=body) as response:
            parts: Iterator[bytes] = response.iter_bytes()
            if "event-stream" in (kind := response.headers.get("content-type", "")):
                parts = (base64.b64decode(event.get("audio", "")) for event in events(response))
            elif kind.partition(";")[0].strip().lower() not in RAW_TYPES:
                raise OmniError(f"the server sent {kind}, not PCM")
            for pcm in parts:
                outcome.play(pcm, time.perf_counter() - started)
        return _ended(outcome, started, "audio")

    def transcription(self, clip: Clip) -> Outcome:
        fields = {"model": self.models["transcribe"], "language": clip.language}
        fields |= {k: v if isinstance(v, str) else json.dumps(v) for k, v in self.extra.items()}
        outcome = Outcome(seconds=clip.seconds, text=clip.text, language=clip.language)
        files, started = {"file": (clip.name, clip.data)}, time.perf_counter()
        with self.client.post("audio/transcriptions", data=fields, files=files) as response:
            outcome.transcript = str(json.loads(response.read())["text"])
        outcome.first = time.perf_counter() - started
        return _ended(outcome, started, "text")

    def chat(self, text: str) -> Outcome:
        return self._reply(text, {"modalities": ["text"]})

    def conversation(self, clip: Clip) -> Outcome:
        data = base64.b64encode(wav(clip.audio, ASR_RATE)).decode()
        content = [{"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}]
        audio = {"voice": self.voice, "format": "pcm16"}
        return self._reply(content, {"modalities": ["text", "audio"], "audio": audio})

    def _reply(self, content: Any, fields: dict[str, Any]) -> Outcome:
        body = {
            "model": self.models["chat"],
            "messages": [{"role": "user", "content": content}],
            "temperature": 0,
            "max_tokens": self.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
            **fields,
            **self.extra,
        }
        outcome, speaks, started = Outcome(self.rate), "audio" in fields, time.perf_counter()
        with self.client.post("chat/completions", json=body) as response:
            for event in events(response):
                now, usage = time.perf_counter() - started, event.get("usage") or {}
                for choice in event.get("choices") or ():
                    text, data = _parts(event, delta := choice.get("delta") or {})
                    outcome.text += text
                    text = text or delta.get("reasoning_content") or delta.get("reasoning") or ""
                    if text:  # for a server that gives no usage
                        outcome.tokens += 1
                    outcome.play(_pcm(data, outcome), now)
                    if text and not speaks and outcome.first is None:
                        outcome.first = now
                outcome.tokens = int(usage.get("completion_tokens") or outcome.tokens)
        return _ended(outcome, started, "audio" if speaks else "text")


def _parts(event: Mapping[str, Any], delta: Mapping[str, Any]) -> tuple[str, bytes]:
    audio, content = delta.get("audio") or {}, delta.get("content") or ""
    if event.get("modality") == "audio":
        return "", base64.b64decode(content)
    return content or audio.get("transcript") or "", base64.b64decode(audio.get("data") or "")


def _pcm(data: bytes, outcome: Outcome) -> bytes:
    """Each of vLLM-Omni's chunks is a WAV file."""
    if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
        return data
    try:
        audio, outcome.rate = soundfile.read(io.BytesIO(data), dtype="float32")
    except soundfile.LibsndfileError as error:  # whose own text has an address that varies
        raise ValueError(error.error_string) from None
    return pack(audio)


def _ended(outcome: Outcome, started: float, wanted: str) -> Outcome:
    outcome.total = time.perf_counter() - started
    if outcome.first is None:
        raise OmniError(f"the server sent no {wanted}")
    return outcome
