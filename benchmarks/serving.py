"""First audio, long recordings, overload and fairness, on the default config.

It makes its own audio.
"""

import base64
import statistics
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import openai

from benchmarks import fairness
from benchmarks.fairness import repeated_speech, say
from benchmarks.server import Server, default_server
from omni_ray.cli.bench.material import QUESTIONS, SENTENCES

SENTENCE, QUESTION = SENTENCES[0], QUESTIONS[0]
RUNS = 15


def speech_first_audio(server: Server) -> float:
    create = server.client.audio.speech.with_streaming_response.create
    started = time.perf_counter()
    with create(model="", voice="alloy", input=SENTENCE, response_format="pcm") as response:
        return min(time.perf_counter() for _ in response.iter_bytes()) - started


def answer_first_audio(server: Server, question: bytes) -> float:
    clip = {"data": base64.b64encode(question).decode(), "format": "wav"}
    messages: Any = [{"role": "user", "content": [{"type": "input_audio", "input_audio": clip}]}]
    started = time.perf_counter()
    chunks = server.client.chat.completions.create(
        model="",
        messages=messages,
        modalities=["text", "audio"],
        temperature=0,
        max_tokens=64,  # a small model's greedy reply can loop until its context is full
        stream=True,
    )
    deltas: Any = (chunk.choices[0].delta.to_dict() for chunk in chunks)
    return min(time.perf_counter() for d in deltas if d.get("audio", {}).get("data")) - started


def median(measure: Callable[[], float]) -> str:
    return f"{statistics.median(measure() for _ in range(RUNS)) * 1000:.0f} ms"


def watched(server: Server, work: Callable[[], object]) -> str:
    """The time that work takes, with the peak of memory and the slowest /health meanwhile."""
    health = str(server.client.base_url.join("/health"))
    peak, slowest, started = 0.0, 0.0, time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(lambda: (work(), time.perf_counter() - started))
        while wait([done], timeout=2).not_done:
            peak, sent = max(peak, server.gigabytes()), time.perf_counter()
            server.client.get(health, cast_to=object)
            slowest = max(slowest, time.perf_counter() - sent)
    outcome, seconds = done.result()
    return f"{outcome} in {seconds:.0f} s; peak {peak:.2f} GB; /health at most {slowest:.2f} s"


def long_recording(server: Server, minutes: int) -> str:
    text = f"{SENTENCE} {QUESTION} We bought fresh bread at the market. The train arrived early."
    recording, spoken = repeated_speech(server, text, minutes)

    def transcribe() -> str:
        reply = server.client.audio.transcriptions.create(model="", file=("a", recording))
        return f"{len(reply.text.split())} of {spoken} words"

    return watched(server, transcribe)


def crowd(server: Server, size: int) -> dict[int, int]:
    def status(_: int) -> int:
        try:
            say(server, SENTENCE, "mp3")
        except openai.APIStatusError as error:
            return error.status_code
        return 200

    with ThreadPoolExecutor(size) as pool:
        return dict(Counter(pool.map(status, range(size))))


def main() -> None:
    with default_server() as server:
        question = say(server, QUESTION, "wav")
        rows: dict[str, Callable[[], str]] = {
            "First audio, speech": lambda: median(lambda: speech_first_audio(server)),
            "First audio, spoken question": lambda: median(
                lambda: answer_first_audio(server, question)
            ),
            "Memory after those": lambda: f"{server.gigabytes():.2f} GB",
            "6 minutes of audio": lambda: long_recording(server, 6),
            "60 minutes of audio": lambda: long_recording(server, 60),
            "200 speech requests at once": lambda: watched(server, lambda: crowd(server, 200)),
            "16 chats that share 3,500 tokens": lambda: watched(
                server, lambda: fairness.shared_prompt(server, 16)
            ),
            "First audio, speech, afterwards": lambda: median(lambda: speech_first_audio(server)),
        }
        print("| Measure | Result |\n|---|---|")
        for name, measure in rows.items():
            print(f"| {name} | {measure()} |", flush=True)
        print()
        fairness.report(server)


if __name__ == "__main__":
    main()
