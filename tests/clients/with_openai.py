"""The openai SDK's examples for Responses, Realtime and Live."""

import asyncio
import json

from tests.clients.common import URL, run, trimmed
from tests.snippets import run_snippet


def check_spoken(text, pcm):
    """The reply is sampled, and Whisper may mishear it. So only its length is compared."""
    seconds = len(trimmed(pcm)) / 48_000
    assert 4 < len(text) / seconds < 40, (text, seconds)


def examples():
    ran = run_snippet("openai", URL, "responses")
    assert isinstance(json.loads(ran["call"].arguments)["number"], int)
    assert ran["event"].type == "response.completed" and ran["event"].response.output_text

    ran = run_snippet("openai", URL, "realtime")
    said = ran["event"].response.output[0].content[0].transcript
    check_spoken(said, ran["answer"])

    ran = run_snippet("openai", URL, "live")
    assert ran["heard"] == "What is the capital of France?", ran["heard"]
    check_spoken(ran["said"], ran["audio"])


async def main():
    await asyncio.to_thread(examples)


run(main)
