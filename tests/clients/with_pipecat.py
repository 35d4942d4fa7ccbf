import asyncio
import json
from types import SimpleNamespace

from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.processors.filters.identity_filter import IdentityFilter
from pipecat.services.openai.realtime import events
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.services.openai.stt import OpenAIRealtimeSTTService

from tests.clients.common import SENTENCE, URL, run, until
from tests.clients.phone_call import PhoneCall
from tests.clients.pipecat_driver import drive
from tests.snippets import run_snippet


class PipecatCall(PhoneCall):
    def __init__(self, microphone, watcher, llm):
        super().__init__(microphone)
        self._watcher, self._llm = watcher, llm
        parse = events.parse_server_event
        events.parse_server_event = lambda text: (
            self.received.append(json.loads(text)) or parse(text)
        )

    async def send(self, kind, **fields):
        await self._llm._ws_send({"type": kind, **fields})  # its own types lack `idle_timeout_ms`

    def audio_bytes(self):
        return sum(len(frame.audio) for frame in self._watcher.of(frames.TTSAudioRawFrame))

    def interruptions(self):
        return len(self._watcher.of(frames.InterruptionFrame))


async def main():
    transport = SimpleNamespace(input=IdentityFilter, output=IdentityFilter)
    pipeline = run_snippet("Pipecat", URL)["conversation"](transport)
    (llm,) = (p for p in pipeline.processors if isinstance(p, OpenAIRealtimeLLMService))
    sent, send = [], llm.send_client_event
    llm.send_client_event = lambda event: sent.append(event) or send(event)

    async def converse(microphone, watcher, worker):
        call = PipecatCall(microphone, watcher, llm)
        await call.keep_replies_short()
        await worker.queue_frame(frames.LLMRunFrame())
        await until(lambda: call.of_type("response.done"))
        await asyncio.sleep(call.audio_bytes() / 48_000)  # the greeting plays
        await call.hold("server_vad")
        cut = [event for event in sent if event.type == "conversation.item.truncate"][-1]
        item = await llm.retrieve_conversation_item(cut.item_id)
        written = "".join(frame.text for frame in watcher.of(frames.TTSTextFrame))
        assert item.content[0].transcript in written
        assert len(item.content[0].transcript) < 40 * cut.audio_end_ms / 1000
        said = [frame.text for frame in watcher.of(frames.TranscriptionFrame)]
        assert any("close the window" in text for text in said), said
        assert watcher.of(frames.InterimTranscriptionFrame)

    async def dictate(microphone, watcher, worker):
        await microphone.say(SENTENCE)
        await until(lambda: watcher.of(frames.TranscriptionFrame))
        assert "close the window" in watcher.of(frames.TranscriptionFrame)[0].text

    await drive(pipeline, converse)
    address = f"{URL.replace('http', 'ws')}/v1/realtime"
    detection = {"type": "server_vad"}
    stt = OpenAIRealtimeSTTService(base_url=address, api_key="unused", turn_detection=detection)
    await drive(Pipeline([stt]), dictate)


run(main)
