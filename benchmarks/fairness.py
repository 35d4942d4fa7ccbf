"""How long a short chat and a live turn take beside heavy work. `make bench-serving` runs it."""

import base64
import io
import itertools
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile

from benchmarks.server import Server, default_server
from omni_ray.cli.bench.material import QUESTIONS, SENTENCES, STORIES

PROBES = 9  # of each kind, in each row
BETWEEN_PROBES = 1.0  # seconds
SETTLE_SECONDS = 8  # from the start of a load to the first probe
WORDS = " ".join(SENTENCES).lower().replace(",", "").replace(".", "").split()  # a token each
Load = Callable[[threading.Event], object]  # one request, which may end once the event is set
_seeds = itertools.count()


def say(server: Server, text: str, form: Any = "pcm") -> bytes:
    speech = server.client.audio.speech
    return speech.create(model="", voice="alloy", input=text, response_format=form).content


def repeated_speech(server: Server, text: str, minutes: int) -> tuple[bytes, int]:
    """A FLAC file that says a text over and over, and its number of words."""
    speech, samples = np.frombuffer(say(server, text), "<i2"), minutes * 60 * 24_000
    soundfile.write(file := io.BytesIO(), np.resize(speech, samples), 24_000, format="FLAC")
    return file.getvalue(), round(len(text.split()) * samples / len(speech))


def new_text(tokens: int) -> str:
    """About so many tokens, which the prefix cache has not seen."""
    return " ".join(np.random.default_rng(next(_seeds)).choice(WORDS, tokens))


def chat(server: Server, user: str, system: str = "", **options: Any) -> Any:
    messages: Any = [{"role": "system", "content": system}] if system else []
    messages += [{"role": "user", "content": user}]
    return server.client.chat.completions.create(model="", messages=messages, **options)


def hi(server: Server) -> float:
    started = time.perf_counter()
    chat(server, "Hi", temperature=0)
    return time.perf_counter() - started


def live_turn(server: Server, question: bytes) -> float:
    """From the commit of a spoken question to its answer's first audio."""
    with server.client.realtime.connect(model="gpt-realtime") as call:
        session: Any = {"type": "realtime", "audio": {"input": {"turn_detection": None}}}
        call.session.update(session=session)
        next(event for event in call if event.type == "session.updated")
        call.input_audio_buffer.append(audio=base64.b64encode(question).decode())
        started = time.perf_counter()
        call.input_audio_buffer.commit()
        call.response.create()
        next(event for event in call if event.type == "response.output_audio.delta")
        return time.perf_counter() - started


@dataclass(frozen=True)
class Waits:
    hi: list[float]
    live: list[float]

    @staticmethod
    def measure(server: Server, question: bytes) -> "Waits":
        waits = Waits([], [])
        for _ in range(PROBES):
            waits.hi.append(hi(server))
            time.sleep(BETWEEN_PROBES)
            waits.live.append(live_turn(server, question))
            time.sleep(BETWEEN_PROBES)
        return waits

    def cells(self, idle: "Waits") -> str:
        def cell(own: list[float], usual: list[float]) -> str:
            median = statistics.median(own)
            ratio = median / statistics.median(usual)
            return f"{median:.2f} s, {ratio:.1f}x (slowest {max(own):.2f} s)"

        return f"{cell(self.hi, idle.hi)} | {cell(self.live, idle.live)}"


@contextmanager
def running(load: Load, clients: int) -> Iterator[list[float]]:
    """Repeat a load on so many clients. Yields a list that gets each request's seconds."""
    over, seconds = threading.Event(), list[float]()

    def repeat() -> None:
        while not over.is_set():
            started = time.perf_counter()
            load(over)
            seconds.append(time.perf_counter() - started)

    with ThreadPoolExecutor(clients) as pool:
        futures = [pool.submit(repeat) for _ in range(clients)]
        try:
            time.sleep(SETTLE_SECONDS)
            yield seconds
        finally:
            over.set()
    for future in futures:
        future.result()


def loads(server: Server) -> dict[str, tuple[Load, int]]:
    recording, _ = repeated_speech(server, " ".join(SENTENCES), 20)

    def long_prompt(over: threading.Event) -> None:
        chat(server, new_text(7400), max_tokens=8)

    def story(over: threading.Event) -> None:
        length: Any = {"max_tokens": 1000, "extra_body": {"ignore_eos": True}}
        with chat(server, STORIES[next(_seeds) % len(STORIES)], stream=True, **length) as chunks:
            next((chunk for chunk in chunks if over.is_set()), None)

    def long_file(over: threading.Event) -> None:
        server.client.audio.transcriptions.create(model="", file=("a", recording))

    return {
        "One prompt of 7,500 tokens": (long_prompt, 1),
        "16 streaming chats": (story, 16),
        "A 20-minute file": (long_file, 1),
    }


def report(server: Server) -> None:
    question = say(server, QUESTIONS[0])
    live_turn(server, question)  # to warm it
    idle = Waits.measure(server, question)
    print('| Beside | "Hi" | A live turn | The load\'s first request |\n|---|---|---|---|')
    print(f"| Nothing | {idle.cells(idle)} | |", flush=True)
    for name, (load, clients) in loads(server).items():
        with running(load, clients) as seconds:
            waits = Waits.measure(server, question)
        took = f"{seconds[0]:.0f} s" if clients == 1 else ""
        print(f"| {name} | {waits.cells(idle)} | {took} |", flush=True)
    print(f"| Nothing, again | {Waits.measure(server, question).cells(idle)} | |", flush=True)


def shared_prompt(server: Server, chats: int) -> str:
    """Chats at once, all with one system prompt of 3,500 tokens."""
    system = new_text(3450)

    def ask(number: int) -> int:
        question = QUESTIONS[number % len(QUESTIONS)]
        reply = chat(server, question, system, max_tokens=64, extra_body={"ignore_eos": True})
        return int(reply.usage.completion_tokens)

    with ThreadPoolExecutor(chats) as pool:
        return f"{sum(pool.map(ask, range(chats)))} tokens"


if __name__ == "__main__":
    with default_server() as started:
        report(started)
