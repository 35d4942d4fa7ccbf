"""`omni-ray verify`: a speech-to-transcript round trip through a server, scored by its WER.

If the server has only one of the two tasks, a default model in this process does the other.
"""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import TypeVar

from omni_ray.cli import reference_models
from omni_ray.cli.client import Client, Refused
from omni_ray.errors import OmniError
from omni_ray.media.raw import unpack
from omni_ray.payload import Array
from omni_ray.text.wer import error_rate

In = TypeVar("In")
Out = TypeVar("Out")
SENTENCES = (
    "Please close the window before you leave.",
    "The children played in the garden until dinner.",
    "We bought fresh bread at the market this morning.",
    "My brother keeps his bicycle behind the house.",
    "The train from the coast arrived a little early.",
)
RATE = 24_000
ACCEPTABLE = 0.25


def verify(client: Client, speech_model: str, voice: str, transcription_model: str) -> None:
    latencies: list[float] = []
    refused: list[str] = []

    def speak(text: str) -> Array:
        pcm, latency = client.timed_speech(text, model=speech_model, voice=voice)
        latencies.append(latency)
        return unpack(pcm)

    def transcribe(audio: Array) -> str:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "speech.wav")).write_bytes(reference_models.wav(audio, RATE))
            reply = client.transcribe(path, False, model=transcription_model)
        return str(json.loads(reply)["text"])

    def run_all(
        role: str, remote: Callable[[In], Out], local: Callable[[In, int], Out], items: Sequence[In]
    ) -> list[Out]:
        try:
            return [remote(item) for item in items]
        except Refused as error:
            if refused:
                raise
            refused.append(role)
            print(f"The server refused: {error}")
            print(f"Using {reference_models.MODELS[role]} in this process instead.")
            return [local(item, RATE) for item in items]

    sounds = run_all("tts", speak, reference_models.speak, SENTENCES)
    transcripts = run_all("asr", transcribe, reference_models.transcribe, sounds)
    cases = [(*pair, "en") for pair in zip(SENTENCES, transcripts, strict=True)]
    for sentence, transcript, _ in cases:
        print(f"said:  {sentence}\nheard: {transcript}")
    errors = error_rate(cases)
    print(f"Word error rate: {errors:.1%}")
    if latencies:
        print(f"First audio: {median(latencies) * 1000:.0f} ms (median of {len(latencies)})")
    if errors > ACCEPTABLE:
        raise OmniError(f"the word error rate is over {ACCEPTABLE:.0%}")
