import asyncio
import io

import numpy as np
import soundfile
from agents.realtime.model_inputs import RealtimeModelSendRawMessage
from agents.voice import OpenAITTSModel, TTSModelSettings
from openai import AsyncOpenAI

from tests.clients.common import URL, Microphone, run
from tests.clients.phone_call import PhoneCall
from tests.snippets import run_snippet


class AgentsCall(PhoneCall):
    def __init__(self, session):
        super().__init__(Microphone())
        self.session, self.events = session, []

    def of(self, kind):
        return [event for event in self.events if event.type == kind]

    async def listen(self):
        async for event in self.session:
            self.events.append(event)
            if event.type == "raw_model_event" and event.data.type == "raw_server_event":
                self.received.append(event.data.data)

    async def send(self, kind, **fields):
        message = RealtimeModelSendRawMessage({"type": kind, "other_data": fields})
        await self.session.model.send_event(message)

    def audio_bytes(self):
        return sum(len(event.audio.data) for event in self.of("audio"))

    def interruptions(self):
        return len(self.of("audio_interrupted"))


async def converse():
    async with await run_snippet("OpenAI Agents", URL)["conversation"]() as session:
        call = AgentsCall(session)
        tasks = [
            *map(asyncio.create_task, (call.listen(), call.microphone.feed(session.send_audio)))
        ]
        await call.hold("semantic_vad")
        for task in tasks:
            task.cancel()
    assert "close the window" in str(call.of("history_updated")[-1].history)
    assert call.of("input_audio_timeout_triggered")
    assert not call.of("error"), call.of("error")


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
