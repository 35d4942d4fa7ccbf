"""The openai SDK's examples for Responses, Realtime and Live."""

import asyncio
import io
import json

import numpy as np
import soundfile

from tests.clients.common import URL, run
from tests.snippets import run_snippet


def opening_words(client, pcm):
    soundfile.write(file := io.BytesIO(), np.frombuffer(pcm, "<i2"), 24_000, format="WAV")
    heard = client.audio.transcriptions.create(model="whisper-1", file=file.getvalue())
    return heard.text.split()[:2]


def examples():
    ran = run_snippet("openai", URL, "responses")
    assert isinstance(json.loads(ran["call"].arguments)["number"], int)
    assert ran["event"].type == "response.completed" and ran["event"].response.output_text

    ran = run_snippet("openai", URL, "realtime")
    said = ran["event"].response.output[0].content[0].transcript
    assert opening_words(ran["client"], ran["answer"]) == said.split()[:2], said

    ran = run_snippet("openai", URL, "live")
    assert ran["heard"] == "What is the capital of France?", ran["heard"]
    assert opening_words(ran["client"], ran["audio"]) == ran["said"].split()[:2], ran["said"]


async def main():
    await asyncio.to_thread(examples)


run(main)
