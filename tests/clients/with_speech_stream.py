"""A client of vLLM-Omni's batch and streamed-text protocols, with none of our code."""

import asyncio
import contextlib
import io
import json
import re
import tempfile
import wave
from pathlib import Path

from openai import OpenAI
from websockets.asyncio.client import connect

from tests.clients.common import SENTENCE, URL, run
from tests.snippets import run_snippet

SECOND = "The train arrived early this morning."


def check_heard(file, text):
    with OpenAI(base_url=f"{URL}/v1", api_key="unused") as client:
        heard = client.audio.transcriptions.create(model="whisper-1", file=file).text
    assert re.findall(r"\w+", heard.lower()) == re.findall(r"\w+", text.lower()), heard


def batch():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        reply = run_snippet("Batches", URL, "speech")["reply"]
        assert (reply["total"], reply["succeeded"], reply["failed"]) == (2, 2, 0)
        for index, text in enumerate([SENTENCE, SECOND]):
            check_heard(Path(f"{index}.wav").read_bytes(), text)


async def streamed_text():
    has_audio, text = asyncio.Event(), f"{SENTENCE} {SECOND}"

    async def pieces():
        for start in range(0, len(text), 5):
            if start > len(SENTENCE) + 10:
                await has_audio.wait()  # so the text cannot end until speech has begun
            yield text[start : start + 5]

    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 24_000, 0, "NONE", ""))
        async for pcm in run_snippet("Streamed text", URL, "speech")["speak"](pieces()):
            has_audio.set()
            writer.writeframes(pcm)
    check_heard(file.getvalue(), text)


async def sentences():
    """Two utterances on one socket, with a whole file for each sentence."""
    async with connect(f"{URL.replace('http', 'ws')}/v1/audio/speech/stream") as socket:
        await socket.send(json.dumps({"type": "session.config", "split_granularity": "sentence"}))
        for utterance, texts in enumerate([[SENTENCE, SECOND], [SECOND]]):
            await socket.send(json.dumps({"type": "input.text", "text": " ".join(texts)}))
            await socket.send(json.dumps({"type": "input.done"}))
            for index, text in enumerate(texts):
                start, file, done = [await socket.recv() for _ in range(3)]
                place = {"utterance_index": utterance, "sentence_index": index}
                expected = {"type": "audio.start", "sentence_text": text, "format": "wav", **place}
                assert json.loads(start).items() >= expected.items()
                expected = {"type": "audio.done", "total_bytes": len(file), "error": False, **place}
                assert json.loads(done) == expected
                await asyncio.to_thread(check_heard, file, text)
            totals = {"utterance_index": utterance, "total_sentences": len(texts)}
            assert json.loads(await socket.recv()) == {"type": "session.done", **totals}
        await socket.send(json.dumps({"type": "session.close"}))
        await socket.wait_closed()
        assert socket.close_code == 1000


async def main():
    batch()
    async with asyncio.timeout(240):
        await streamed_text()
        await sentences()


run(main)
