"""A scripted OpenAI-compatible server on loopback, which misbehaves on request.

    with scripted_upstream(calls("look_up", order="A1"), says("It has shipped.")) as upstream:
        config = {"llm": upstream.config()}

Each request gets the next answer, and the last is repeated. An answer is a list of steps, a
`Plain` response, or a function of the request's body that returns one of those. A step is an event
(a dict), raw bytes, seconds to wait, a `threading.Event` to wait for, `HANG` or `CUT`.
"""

import json
import re
import select
import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "scripted-llm"
DONE = b"data: [DONE]\n\n"
HANG = "say no more, until the client leaves"
CUT = "drop the connection"


@dataclass
class Plain:
    """A response that is not a stream."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)
    reason: str | None = None


def delta(finish_reason=None, logprobs=None, **fields):
    choice = {"index": 0, "delta": fields, "logprobs": logprobs, "finish_reason": finish_reason}
    return {"object": "chat.completion.chunk", "choices": [choice]}


def pieces(text):
    """An event for each word."""
    return [delta(content=word) for word in re.findall(r"\s*\S+|\s+", text)]


def ending(reason="stop", prompt=11, completion=7):
    usage = {"prompt_tokens": prompt, "completion_tokens": completion}
    return [delta(reason), {"choices": [], "usage": usage}, DONE]


def says(text):
    return [delta(role="assistant", content=None), *pieces(text), *ending()]


def calls(name, /, **arguments):
    """One tool call, streamed as OpenAI does."""
    head = {"index": 0, "id": "call_1", "type": "function", "function": {"name": name}}
    parts = re.findall(".{1,4}", json.dumps(arguments))
    rest = [{"index": 0, "function": {"arguments": part}} for part in parts]
    return [*(delta(tool_calls=[call]) for call in [head, *rest]), *ending("tool_calls")]


def refuses(status, message, headers=None, **detail):
    return Plain(status, {"error": {"message": message, **detail}}, headers or {})


class Upstream(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.connections = []
        self.script(says("Hello there."))

    def config(self, **options):
        """The value of a config's `llm`."""
        return {"base_url": self.url, "model": MODEL, **options}

    def script(self, *answers):
        """Set the answers, and forget the requests so far."""
        self._answers = list(answers)
        self.requests, self.headers, self.paths = [], [], []
        self.hanging = set()  # the requests that are in `HANG`

    def answer(self, body):
        answer = self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]
        self.requests.append(body)
        return answer(body) if callable(answer) else answer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.append(self.connection)
        with suppress(OSError):  # the client left
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.headers.append(self.headers)
        self.server.paths.append(self.path)
        answer = self.server.answer(body)
        if isinstance(answer, Plain):
            self._respond(answer)
        elif answer == CUT:
            self.close_connection = True
        elif answer == HANG:
            self._hang()
        else:
            self._stream(answer)

    def _respond(self, answer):
        data = (answer.body if isinstance(answer.body, str) else json.dumps(answer.body)).encode()
        headers = {"content-type": "application/json", "content-length": len(data)}
        self._begin(answer.status, headers | answer.headers, answer.reason)
        self.wfile.write(data)

    def _stream(self, steps):
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for step in steps:
            if step in (HANG, CUT):
                self.close_connection = True
                if step == HANG:
                    self._hang()
                return
            if isinstance(step, float):
                time.sleep(step)
            elif isinstance(step, threading.Event):
                step.wait(120)
            else:
                data = step if isinstance(step, bytes) else f"data: {json.dumps(step)}\n\n".encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _begin(self, status, headers, reason=None):
        self.send_response_only(status, reason)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _hang(self):
        hanging = self.server.hanging
        hanging.add(self)
        select.select([self.connection], [], [])  # it becomes readable when it is closed
        hanging.remove(self)


@contextmanager
def scripted_upstream(*answers):
    with Upstream() as upstream:
        if answers:
            upstream.script(*answers)
        threading.Thread(target=upstream.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield upstream
        finally:
            upstream.shutdown()
            for connection in upstream.connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
