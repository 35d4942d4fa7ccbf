import asyncio
import io

import numpy as np
import soundfile
from agents.voice import OpenAITTSModel, TTSModelSettings
from openai import AsyncOpenAI

from tests.clients.common import INTERRUPTION, QUESTION, URL, Microphone, run, until
from tests.snippets import run_snippet


async def converse():
    microphone, events = Microphone(), []

    def of(kind):
        return [event for event in events if event.type == kind]

    async with await run_snippet("OpenAI Agents", URL)["conversation"]() as session:

        async def listen():
            async for event in session:
                events.append(event)

        tasks = [*map(asyncio.create_task, (listen(), microphone.feed(session.send_audio)))]
        microphone.say(QUESTION)
        await until(lambda: of("audio"))
        microphone.say(INTERRUPTION)
        await until(lambda: len({event.item_id for event in of("audio")}) == 2)
        for task in tasks:
            task.cancel()
    assert of("audio_interrupted")
    assert "close the window" in str(of("history_updated")[-1].history)
    assert not of("error"), of("error")


async def read_aloud():
    async with AsyncOpenAI(base_url=f"{URL}/v1", api_key="unused") as client:
        voice = OpenAITTSModel("gpt-realtime-2.1-mini", client)
        text = "What is the capital of France?"
        pcm = b"".join([part async for part in voice.run(text, TTSModelSettings())])
        soundfile.write(file := io.BytesIO(), np.frombuffer(pcm, "<i2"), 24_000, format="WAV")
        heard = await client.audio.transcriptions.create(model="whisper-1", file=file.getvalue())
    assert heard.text == text, heard.text


async def main():
    await converse()
    await read_aloud()


run(main)
