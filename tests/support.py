"""Helpers that tests share: a server in this process, and audio to send it."""

import base64
import io
import json
import os
import re
import socket
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import av
import httpx2
import jiwer
import numpy as np
import soundfile
import uvicorn
from openai import OpenAI
from prometheus_client.parser import text_string_to_metric_families

from omni_ray.api.app import create_app
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.checkpoint import TOKENIZER_FILES, Checkpoint
from omni_ray.config import Args
from omni_ray.runtime.metrics import NoMetrics
from omni_ray.runtime.threads import default_threads

ASR = "openai/whisper-base"
LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TTS = "rhasspy/piper-voices"
VOICES = ("en_US-ljspeech-medium", "en_US-john-medium")
# For the models in this process, and for a server's where its output must equal theirs.
THREADS = int(os.environ.get("OMP_NUM_THREADS", default_threads()))
DEFAULT_MODELS = {
    role: {"model": model, "threads": THREADS}
    for role, model in {"asr": ASR, "llm": LLM, "tts": TTS}.items()
}
SENTENCES = [
    "The children played in the garden until dinner.",
    "My brother keeps his bicycle behind the house.",
    "Please close the window before you leave.",
    "A small boat was waiting near the bridge.",
    "She wrote a long letter to her teacher.",
    "The train arrived early this morning.",
    "We bought fresh bread at the market.",
    "Heavy snow covered the mountain road.",
]


class Server:
    def __init__(self, url, key="unused"):
        self.url = url
        self.openai = OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
        self.http = httpx2.Client(base_url=url, timeout=300, trust_env=False)

    def say(self, text, format="wav", voice="alloy", speed=1.0, **extra):
        return self.openai.audio.speech.create(
            model="tts-1",
            input=text,
            voice=voice,
            speed=speed,
            response_format=format,
            extra_body={"seed": 1, **extra},
        ).content

    def hear(self, audio, **options):
        transcriptions = self.openai.audio.transcriptions
        return transcriptions.create(model="whisper-1", file=("clip", audio), **options)

    def ask(self, content, **options):
        messages = [*options.pop("history", []), {"role": "user", "content": content}]
        options = {"temperature": 0, "max_tokens": 24, **options}
        return self.openai.chat.completions.create(model="gpt-audio", messages=messages, **options)


@contextmanager
def serving(pipeline, keys=(), secret="test", metrics=None, keys_file=None, traces=None, **args):
    service = Service(pipeline, Args(asr=ASR, **args), Signer(secret), keys, metrics or NoMetrics())
    service = replace(service, keys_file=keys_file, traces=traces or service.traces)
    with asgi_server(create_app(service), lifespan="on") as url:
        server = Server(url)
        with server.http, server.openai:
            yield server


@contextmanager
def asgi_server(app, lifespan="off"):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(
            app, log_config=None, lifespan=lifespan, timeout_graceful_shutdown=1
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def linked_copy(name, folder, without=()):
    """A hub checkpoint as a folder that a test can alter."""
    checkpoint = Checkpoint.locate(name)
    files = [*TOKENIZER_FILES, "config.json", "generation_config.json", "model.safetensors"]
    for file in checkpoint.files.intersection(files).difference(without):
        (folder / file).symlink_to(checkpoint.path(file))
    return checkpoint


def until(condition, seconds=120):
    """Waits for something that must happen. The limit only ends a failing test."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, "it never happened"
        # A long wait polls less often, as the polls take the cores from what it waits for.
        time.sleep(min(0.02 + waited / 20, 0.5))
    return result


def words(text):
    return re.findall(r"[\w']+", text.lower())


def wer(reference, transcript):
    return jiwer.wer(" ".join(words(reference)), " ".join(words(transcript)))


def events(response):
    lines = [line[6:] for line in response.text.splitlines() if line.startswith("data: ")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def metric_samples(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def error_of(response):
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return response.status_code, error["param"]


def samples(data):
    """A file's first channel and its rate, read without our decoder."""
    with av.open(io.BytesIO(data)) as container:
        to_float = av.AudioResampler("fltp")
        frames = [f for frame in container.decode(audio=0) for f in to_float.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate


def sound_file(audio, rate, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, audio, rate, subtype, format=format)
    return file.getvalue()


def encoded(audio, rate, container, codec, video=False, layout="mono"):
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        if video:
            pictures = output.add_stream("mpeg4", 5, width=64, height=64)
        sound = output.add_stream(codec, rate, layout=layout)
        sound.bit_rate = 128_000
        if video:
            for _ in range(5 * len(audio) // rate):
                black = av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8))
                output.mux(pictures.encode(black))
            output.mux(pictures.encode(None))
        frame = av.AudioFrame.from_ndarray(audio[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        output.mux(sound.encode(frame) + sound.encode(None))
    return file.getvalue()


def tone(seconds, rate=16_000, pitch=440):
    return (0.5 * np.sin(2 * np.pi * pitch * np.arange(int(seconds * rate)) / rate)).astype("f4")


def inline(data):
    clip = {"data": base64.b64encode(data).decode(), "format": "wav"}
    return {"type": "input_audio", "input_audio": clip}


class Recorder:
    def __init__(self):
        self.records = []

    def record(self, metric, value, **labels):
        self.records.append((metric, value, labels))

    def values(self, metric, **labels):
        return [
            value
            for recorded, value, its_labels in self.records
            if recorded == metric and labels.items() <= its_labels.items()
        ]


class Bomb:
    """Unpickled, it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")
