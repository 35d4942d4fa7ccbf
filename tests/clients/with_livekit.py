import asyncio
import time

import aiohttp
from livekit import rtc
from livekit.agents import Agent
from livekit.agents.stt import SpeechEventType
from livekit.agents.utils import http_context
from livekit.agents.voice import io
from livekit.plugins import openai

from tests.clients.common import SENTENCE, URL, Microphone, run
from tests.clients.phone_call import PhoneCall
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
    """Takes as long over each reply as a loudspeaker would."""

    def __init__(self):
        super().__init__(label="test", capabilities=io.AudioOutputCapabilities(pause=False))
        self.bytes = self.interruptions = 0
        self._began, self._seconds, self._ending = None, 0, None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        self.bytes += frame.data.nbytes
        self._seconds += frame.duration
        if not self._began:
            self._began = time.time()
            self.on_playback_started(created_at=self._began)

    def flush(self):
        super().flush()
        if self._began and not self._ending:
            left = self._began + self._seconds - time.time()
            self._ending = asyncio.get_running_loop().call_later(left, self._finish, False)

    def clear_buffer(self):
        if self._began:
            self.interruptions += 1
            self._finish(True)

    def _finish(self, interrupted):
        if self._ending:
            self._ending.cancel()
        played = min(time.time() - self._began, self._seconds)
        self._began, self._seconds, self._ending = None, 0, None
        self.on_playback_finished(playback_position=played, interrupted=interrupted)


class LiveKitCall(PhoneCall):
    def __init__(self, session):
        super().__init__(Microphone())
        self.session, self.speaker = session, Speaker()
        self.agent = Agent(instructions="Answer in one sentence.")
        session.input.audio, session.output.audio = Input(self.microphone), self.speaker

    async def send(self, kind, **fields):
        self.agent.realtime_llm_session.send_event({"type": kind, **fields})

    async def respond(self, instructions):
        self.session.generate_reply(instructions=instructions)

    def audio_bytes(self):
        return self.speaker.bytes

    def interruptions(self):
        return self.speaker.interruptions


async def converse(http):
    session = run_snippet("LiveKit", URL)["conversation"](http_session=http)
    call, errors, captions = LiveKitCall(session), [], []
    session.on("error", errors.append)
    session.on("user_input_transcribed", captions.append)
    await session.start(call.agent, record=False)
    call.agent.realtime_llm_session.on("openai_server_event_received", call.received.append)
    try:
        await call.hold("semantic_vad")
        messages = session.history.messages()
        assert [m.interrupted for m in messages if m.role == "assistant"][:2] == [True, True]
        assert any("close the window" in m.text_content for m in messages if m.role == "user")
    finally:
        await session.aclose()
    assert any(" " in caption.transcript.strip() for caption in captions if not caption.is_final)
    assert not errors


async def dictate(microphone):
    stt = openai.STT(base_url=f"{URL}/v1", api_key="unused", use_realtime=True)
    stream = stt.stream()

    async def push(pcm):
        stream.push_frame(frame_of(pcm))

    feeding = asyncio.create_task(microphone.feed(push))
    await microphone.say(SENTENCE)
    event = await anext(e async for e in stream if e.type == SpeechEventType.FINAL_TRANSCRIPT)
    assert "close the window" in event.alternatives[0].text
    feeding.cancel()
    await stream.aclose()
    await stt.aclose()


async def main():
    async with aiohttp.ClientSession() as http:
        await converse(http)
    async with http_context.open():
        await dictate(Microphone())


run(main)
