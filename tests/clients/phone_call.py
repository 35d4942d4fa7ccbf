"""The call that each client holds: a backchannel, a resumed answer, a pause, and a silence."""

import asyncio
import base64
import os
import signal
import sys
from abc import ABC, abstractmethod

from tests.clients.common import speech, until

ANSWER = (
    "The museum opens at nine in the morning and closes at six in the evening. A guided tour "
    "leaves from the main hall every hour. It takes visitors through the painting galleries, the "
    "sculpture garden and the old library. Tickets are sold at the door, and children go free. "
    "Coats and large bags must be left downstairs, where there is also a small restaurant."
)
BACKCHANNEL = "Yeah."
REQUEST = (
    "Before you go out this evening, I would like you to,",
    "close the window in the kitchen and take the washing in from the line behind the house.",
)
ENCODER_PID = int(sys.argv[2])
CAPTION = "conversation.item.input_audio_transcription.delta"
TRANSCRIPT = "conversation.item.input_audio_transcription.completed"


class PhoneCall(ABC):
    """A subclass puts each server event in `received`, and says what its client made of them."""

    def __init__(self, microphone):
        self.microphone, self.received = microphone, []

    @abstractmethod
    async def send(self, kind, **fields): ...

    @abstractmethod
    def audio_bytes(self):
        """How much audio the client has passed on to be played."""

    @abstractmethod
    def interruptions(self):
        """How often it has stopped its player."""

    async def respond(self, instructions):
        await self.send("response.create", response={"instructions": instructions})

    def of_type(self, kind):
        return [event for event in self.received if event["type"] == kind]

    async def keep_replies_short(self):
        await self.send("session.update", session={"type": "realtime", "max_output_tokens": 12})

    async def hold(self, default_detection):
        for text in (BACKCHANNEL, *REQUEST):  # now, or the answer could run out in the meantime
            await asyncio.to_thread(speech, text)
        await self.keep_replies_short()
        await self._start_answer()
        session = self.of_type("session.updated")[-1]["session"]
        assert session["audio"]["input"]["turn_detection"]["type"] == default_detection
        await self._backchannel()
        await self._false_interruption()
        await self._interruption(pause=0.9 if default_detection == "semantic_vad" else 0.1)
        await self._silence()
        assert self.of_type("conversation.item.truncated")
        codes = {event["error"]["code"] for event in self.of_type("error")}
        assert codes <= {"response_cancel_not_active"}, self.of_type("error")

    async def _start_answer(self):
        before, answer = self.audio_bytes(), self._next_reply()
        await self.respond(f"Say exactly: {ANSWER}")
        await until(lambda: self.audio_bytes() > before)
        await asyncio.sleep(3.2)  # LiveKit mutes the user while its echo canceller settles
        assert await answer == ANSWER  # so that its synthesis no longer competes with the ASR

    async def _backchannel(self):
        before = self.interruptions()
        await self.microphone.say(BACKCHANNEL)
        await asyncio.sleep(2)
        assert not self.of_type("input_audio_buffer.speech_started"), self.of_type(TRANSCRIPT)
        assert self.interruptions() == before

    async def _false_interruption(self):
        """With its ASR stalled, the server must assume an interruption. Then it learns better."""
        before = self.interruptions()
        os.kill(ENCODER_PID, signal.SIGSTOP)
        await self.microphone.say(BACKCHANNEL)
        await until(lambda: self.interruptions() > before)
        reply = self._next_reply()
        os.kill(ENCODER_PID, signal.SIGCONT)
        rest = await reply
        assert 20 < len(rest) < len(ANSWER) and ANSWER.endswith(rest), rest

    async def _interruption(self, pause):
        before, start, reply = self.interruptions(), len(self.received), self._next_reply()
        await self.microphone.say(*REQUEST, pause=pause)
        assert await reply not in ANSWER
        assert self.interruptions() > before
        kinds = [event["type"] for event in self.received[start:]]
        assert kinds.count("input_audio_buffer.committed") == 1, kinds
        assert kinds.index(CAPTION) < kinds.index("input_audio_buffer.committed")

    async def _silence(self):
        reply, detection = self._next_reply(), {"type": "server_vad", "idle_timeout_ms": 5000}
        session = {"type": "realtime", "audio": {"input": {"turn_detection": detection}}}
        await self.send("session.update", session=session)
        await reply
        assert self.of_type("input_audio_buffer.timeout_triggered")

    def _next_reply(self):
        """A task for the next response's transcript, once the client has all its audio to play."""
        earlier = {event["response"]["id"] for event in self.of_type("response.created")}
        before = self.audio_bytes()

        def ended():
            responses = (event["response"] for event in self.of_type("response.done"))
            return [response for response in responses if response["id"] not in earlier]

        async def transcript():
            await until(ended)
            reply = ended()[0]
            deltas = self.of_type("response.output_audio.delta")
            sent = [base64.b64decode(e["delta"]) for e in deltas if e["response_id"] == reply["id"]]
            assert sent, reply
            await until(lambda: self.audio_bytes() - before >= sum(map(len, sent)))
            return reply["output"][0]["content"][0]["transcript"]

        return asyncio.create_task(transcript())
