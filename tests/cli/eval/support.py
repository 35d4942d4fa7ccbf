"""Small sets in their real layouts, a scripted server, and a way to run the command."""

import json
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response

from omni_ray.cli import main
from tests.support import asgi_server, sound_file, tone

WAV = sound_file(tone(0.2), 16_000)
NO_FAILURES = {"request": 0, "audio": 0, "parse": 0, "judge": 0}


def write(folder, files):
    """`files` maps each path to its bytes, its text or its lines."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = "\n".join(content) + "\n" if isinstance(content, list) else content
        path.write_bytes(text.encode() if isinstance(text, str) else text)
    return folder


def manifest(folder, texts, language="en"):
    """Its files are 0.wav, 1.wav and so on."""
    rows = [
        {"file": f"{n}.wav", "text": text, "language": language} for n, text in enumerate(texts)
    ]
    clips = {row["file"]: WAV for row in rows}
    return write(folder, {"manifest.jsonl": [*map(json.dumps, rows)], **clips})


def question(text="Who?", answer="A", kind="Inference", **changes):
    choices = ["A. A cat", "B. A dog", "C. A hen", "D. Nobody"]
    row = {"Question": text, "Choice": choices, "Answer": answer, "video_id": "v-1", "Type": kind}
    return row | {"video_duration": "30s", **changes}


def daily_omni(folder, questions, video=b"video", audio=WAV):
    media = {"Videos/v-1/v-1_video.mp4": video, "Videos/v-1/v-1_audio.wav": audio}
    return write(folder, {"qa.json": json.dumps(questions, indent=4), **media})


def refusal(status, message="no", **headers):
    return JSONResponse({"error": {"message": message}}, status, headers)


class ScriptedServer:
    """Not omni-ray. A test sets `transcribe`, `speak` or `chat`, which get a request's fields."""

    def __init__(self):
        self.url = None
        self.reset()

    def reset(self):
        self.models, self.requests, self.keys = ["theirs"], defaultdict(list), []
        self.transcribe = self.speak = self.chat = lambda fields: refusal(404)

    @contextmanager
    def running(self):
        app = FastAPI()

        def answer(task, fields, wrap):
            self.requests[task].append(fields)
            reply = getattr(self, task)(fields)
            return reply if isinstance(reply, Response) else wrap(reply)

        @app.get("/v1/models")
        def models(request: Request):
            self.keys.append(request.headers.get("authorization"))
            return {"data": [{"id": name} for name in self.models]}

        @app.post("/v1/audio/transcriptions")
        async def transcribe(request: Request):
            async with request.form() as form:
                fields = {**form, "name": form["file"].filename, "file": await form["file"].read()}
            return answer("transcribe", fields, lambda text: {"text": text})

        @app.post("/v1/audio/speech")
        def speak(fields: dict):
            return answer("speak", fields, Response)

        @app.post("/v1/chat/completions")
        def chat(fields: dict):
            return answer(
                "chat", fields, lambda text: {"choices": [{"message": {"content": text}}]}
            )

        with asgi_server(app) as self.url:
            yield self


@dataclass
class Finished:
    status: int
    results: dict

    @property
    def scores(self):
        return {(it["group"], it["metric"]): it["value"] for it in self.results["scores"]}

    @property
    def failures(self):
        return [it["failure"] and it["failure"]["kind"] for it in self.results["samples"]]


def evaluate(server, name, folder, *flags):
    """A run that cannot start raises SystemExit, with its message."""
    output = (folder if folder.is_dir() else folder.parent) / "out" / "results.json"
    status = 0
    try:
        main(["eval", name, *map(str, [folder, "--url", server.url, "-o", output, *flags])])
    except SystemExit as stop:
        if not isinstance(status := stop.code, int) or status == 2:
            raise
    return Finished(status, json.loads(output.read_bytes()))
