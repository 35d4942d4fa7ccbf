"""A synchronous client for any OpenAI-compatible server's HTTP routes and Realtime socket."""

import base64
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import quote

import httpx2
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from omni_ray.archive.files import save
from omni_ray.errors import OmniError

FORMATS = ("mp3", "opus", "aac", "flac", "wav", "pcm")
MALFORMED = (ValueError, KeyError, TypeError)  # from reading JSON of an unexpected shape


class Refused(OmniError):
    """The server rejected the request as invalid or unsupported."""


class Oversized(OmniError):
    """The request is past one of the server's size limits."""


class Busy(OmniError):
    """The server, or this key, has no room for another request now."""


class Unavailable(OmniError):
    """The server is starting, stopping or has lost a part, so a later try may succeed."""


class NoAccess(OmniError):
    """Nothing answers at the URL, or it refuses the key. No other request would fare better."""


ERRORS_BY_STATUS: dict[int, type[OmniError]] = {
    **dict.fromkeys((400, 404, 405), Refused),
    **dict.fromkeys((401, 403), NoAccess),
    413: Oversized,
    429: Busy,
    503: Unavailable,
}


class Client:
    def __init__(
        self, url: str, timeout: float | None = None, is_bulk: bool = False, key: str | None = None
    ) -> None:
        """With `is_bulk`, its requests yield to other work. The default key is OMNI_RAY_API_KEY."""
        key = os.environ.get("OMNI_RAY_API_KEY") if key is None else key
        url = url.rstrip("/")
        self._url = url if url.endswith("/v1") else f"{url}/v1"
        self.timeout = timeout
        self._has_answered = False
        self._headers = {"authorization": f"Bearer {key}"} if key else {}
        if is_bulk:
            self._headers["x-priority"] = "bulk"
        self._http = httpx2.Client(
            headers=self._headers,
            timeout=httpx2.Timeout(timeout, connect=10),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        )

    def models(self) -> list[dict[str, Any]]:
        """The server's models. Empty if it does not list them."""
        with suppress(Refused, *MALFORMED), self._send("GET", "models") as reply:
            return [dict(model) for model in json.loads(reply.read())["data"]]
        return []

    def speak(self, text: str, output: Path, **fields: Any) -> None:
        with self.speech(text, format_of(output), **fields) as audio:
            save(output, audio)

    def speech(self, text: str, format_name: str, **fields: Any) -> IO[bytes]:
        """The whole audio, in a temporary file."""
        body = {"input": text, "response_format": format_name, **fields}
        with self.post("audio/speech", json=body) as response:
            return _collected(response.iter_bytes())

    def timed_speech(self, text: str, **fields: str) -> tuple[bytes, float]:
        """24 kHz PCM, and the seconds until its first bytes."""
        started, body = time.perf_counter(), {"input": text, "response_format": "pcm", **fields}
        with self.post("audio/speech", json=body) as response:
            parts = [(data, time.perf_counter()) for data in response.iter_bytes()]
        if not parts:
            raise OmniError("the server sent no audio")
        return b"".join(data for data, _ in parts), parts[0][1] - started

    def transcribe(self, audio: Path, translate: bool, **fields: str) -> str:
        route = "audio/translations" if translate else "audio/transcriptions"
        name = audio.name.encode(errors="replace").decode()  # a file's name need not be UTF-8
        with (
            audio.open("rb") as file,
            self.post(route, data=fields, files={"file": (name, file)}) as reply,
        ):
            return reply.read().decode()

    def chat(
        self, text: str, audio: Path | None, output: Path | None, voice: str, model: str = ""
    ) -> Iterator[str]:
        """Yields the reply's text as it comes."""
        content: list[dict[str, Any]] = [{"type": "text", "text": text}] if text else []
        if audio:
            clip = {"data": base64.b64encode(audio.read_bytes()).decode(), "format": "wav"}
            content.append({"type": "input_audio", "input_audio": clip})
        body: dict[str, Any] = {"messages": [{"role": "user", "content": content}], "stream": True}
        if model:
            body["model"] = model
        if output:
            body |= {"modalities": ["text", "audio"]}
            body |= {"audio": {"voice": voice, "format": format_of(output)}}
        audio_parts = []
        with self.post("chat/completions", json=body) as response:
            for delta in (c["delta"] for event in events(response) for c in event["choices"]):
                audio_delta = delta.get("audio") or {}
                audio_parts.append(base64.b64decode(audio_delta.get("data", "")))
                yield delta.get("content") or audio_delta.get("transcript", "")
        if output:
            with _collected(audio_parts) as file:
                save(output, file)

    def post(self, route: str, **options: Any) -> AbstractContextManager[httpx2.Response]:
        return self._send("POST", route, **options)

    @contextmanager
    def socket(self, model: str) -> Iterator[ClientConnection]:
        url = f"{self._url.replace('http', 'ws', 1)}/realtime?model={quote(model)}"
        try:
            with connect(url, additional_headers=self._headers, max_size=None) as socket:
                yield socket
        except InvalidStatus as refusal:
            response = refusal.response
            answer = httpx2.Response(response.status_code, content=bytes(response.body))
            raise Refused(_reason(answer)) from None
        except (WebSocketException, OSError) as error:
            raise OmniError(f"the socket at {self._url} failed: {error}") from None

    @contextmanager
    def _send(self, method: str, route: str, **options: Any) -> Iterator[httpx2.Response]:
        try:
            with self._http.stream(method, f"{self._url}/{route}", **options) as reply:
                self._has_answered = True
                if not reply.is_success:
                    raise _error_of(reply)
                yield reply
        except httpx2.ConnectError:
            kind = Unavailable if self._has_answered else NoAccess
            raise kind(f"nothing answers at {self._url}; run `omni-ray serve`") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            reason = str(error) or type(error).__name__
            is_cut = isinstance(error, httpx2.NetworkError | httpx2.RemoteProtocolError)
            failure = Unavailable if is_cut else OmniError
            raise failure(f"the request to {self._url} failed: {reason}") from None


def events(response: httpx2.Response) -> Iterator[dict[str, Any]]:
    """The JSON of each server-sent event. An error event raises."""
    for line in _lines(response):
        if line.startswith((b"data: {", b"data:{")):
            event = json.loads(line.removeprefix(b"data:"))
            if error := event.get("error"):
                raise OmniError(error["message"] if isinstance(error, dict) else str(error))
            yield event


def _lines(response: httpx2.Response) -> Iterator[bytes]:
    """httpx2's own reader refuses a line over 1 MiB, which is 16 s of audio."""
    unfinished: list[bytes] = []
    for data in response.iter_bytes():
        *ends, rest = data.split(b"\n")
        for end in ends:
            yield b"".join([*unfinished, end])
            unfinished.clear()
        unfinished.append(rest)
    yield b"".join(unfinished)


def _error_of(response: httpx2.Response) -> OmniError:
    kind = ERRORS_BY_STATUS.get(response.status_code, OmniError)
    if kind in (Busy, Unavailable) and response.headers.get("x-should-retry") == "false":
        kind = OmniError
    hint = "; this command takes it from OMNI_RAY_API_KEY" if response.status_code == 401 else ""
    error = kind(_reason(response) + hint)
    error.status = response.status_code
    with suppress(*MALFORMED):
        error.param = json.loads(response.read())["error"]["param"]
    with suppress(ValueError):
        error.retry_after = int(response.headers.get("retry-after", ""))
    return error


def _reason(response: httpx2.Response) -> str:
    try:
        return str(json.loads(response.read())["error"]["message"])
    except MALFORMED:
        return f"the server answered {response.status_code}: {response.text[:200]}"


def format_of(path: Path) -> str:
    name = path.suffix[1:].lower().replace("ogg", "opus")
    if name not in FORMATS:
        raise OmniError(f"the name '{path}' must end in one of: {', '.join(FORMATS)}")
    return name


def _collected(parts: Iterable[bytes]) -> IO[bytes]:
    """Streamed audio in a temporary file, with the sizes that a WAV header could not know."""
    with ExitStack() as on_failure:
        file = on_failure.enter_context(TemporaryFile())
        file.writelines(parts)
        size = file.tell()
        file.seek(0)
        if (header := file.read(44))[:4] == b"RIFF" and header[36:] == b"data\xff\xff\xff\xff":
            for position in (4, 40):
                file.seek(position)
                file.write(min(size - position - 4, 2**32 - 1).to_bytes(4, "little"))
        on_failure.pop_all()
    return file
