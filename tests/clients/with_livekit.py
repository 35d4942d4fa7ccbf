import asyncio
import time

import aiohttp
from livekit import rtc
from livekit.agents import Agent
from livekit.agents.stt import SpeechEventType
from livekit.agents.utils import http_context
from livekit.agents.voice import io
from livekit.plugins import openai

from tests.clients.common import INTERRUPTION, QUESTION, URL, Microphone, run, until
from tests.snippets import run_snippet


def frame_of(pcm):
    return rtc.AudioFrame(pcm, 24_000, 1, len(pcm) // 2)


class Input(io.AudioInput):
    def __init__(self, microphone):
        super().__init__(label="test")
        self._microphone = microphone

    async def __anext__(self):
        return frame_of(await self._microphone.block())


class Speaker(io.AudioOutput):
    """Is half a second into each reply, until it is interrupted."""

    def __init__(self):
        super().__init__(label="test", capabilities=io.AudioOutputCapabilities(pause=False))
        self.replies = 0
        self._began = None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._began:
            self.replies, self._began = self.replies + 1, time.time()
            self.on_playback_started(created_at=self._began)

    def flush(self):
        super().flush()

    def clear_buffer(self):
        if self._began:
            played, self._began = 0.5, None
            self.on_playback_finished(playback_position=played, interrupted=True)


async def converse(http, microphone):
    session = run_snippet("LiveKit", URL)["conversation"](http_session=http)
    session.input.audio, session.output.audio = Input(microphone), (speaker := Speaker())
    errors, events = [], []
    session.on("error", errors.append)
    agent = Agent(instructions="Answer in one sentence.")
    await session.start(agent, record=False)
    agent.realtime_llm_session.on("openai_server_event_received", events.append)
    try:
        microphone.say(QUESTION)
        await until(lambda: speaker.replies == 1)
        await asyncio.sleep(3.2)  # LiveKit mutes the user while its echo canceller settles
        microphone.say(INTERRUPTION)
        await until(lambda: speaker.replies == 2)
        messages = session.history.messages()
        assert [m.interrupted for m in messages if m.role == "assistant"] == [True]
        assert "close the window" in [m for m in messages if m.role == "user"][-1].text_content
    finally:
        await session.aclose()
    kinds = [event["type"] for event in events]
    assert "conversation.item.truncated" in kinds
    codes = {event["error"]["code"] for event in events if event["type"] == "error"}
    assert not errors and codes <= {"response_cancel_not_active"}


async def dictate(microphone):
    stt = openai.STT(base_url=f"{URL}/v1", api_key="unused", use_realtime=True)
    stream = stt.stream()

    async def push(pcm):
        stream.push_frame(frame_of(pcm))

    microphone.say(INTERRUPTION)
    feeding = asyncio.create_task(microphone.feed(push))
    event = await anext(e async for e in stream if e.type == SpeechEventType.FINAL_TRANSCRIPT)
    assert "close the window" in event.alternatives[0].text
    feeding.cancel()
    await stream.aclose()
    await stt.aclose()


async def main():
    async with aiohttp.ClientSession() as http:
        await converse(http, Microphone())
    async with http_context.open():
        await dictate(Microphone())


run(main)
