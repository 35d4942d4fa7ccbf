"""Callers with a real voice, real VAD and real Whisper, on the test's own clock."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from omni_ray.api.realtime.input.turns import VadTurnDetector
from omni_ray.api.realtime.jobs import TranscribeRequest, start_job
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.media.raw import RATES, pack, unpack
from omni_ray.media.vad import StreamingVad
from omni_ray.pipeline import Job
from omni_ray.pipeline.transcripts import joined_text
from tests.api.realtime.ledger import audio_input, b64
from tests.api.realtime.machine import Machine
from tests.support import ASR, VOICES, words

ANSWER = "Our shop opens at nine every day and there is free parking behind the building."
FORMATS = pytest.mark.parametrize("form", ["audio/pcm", "audio/pcmu"])


class Call(Machine):
    """Transcripts are real, and take no time. The test writes the answers."""

    def __init__(self, api, pipeline, form, **detection):
        settings = audio_input(format={"type": form}, turn_detection=detection)
        super().__init__(
            settings=settings,
            new_detector=lambda: VadTurnDetector(StreamingVad().probabilities),
            args={"captions": False},
        )
        self.api, self.form, self.rate = api, form, RATES[form]
        self.transcripts = []
        self.service = Service(pipeline, Args(asr=ASR), Signer("test"))

    async def say(self, text, silence=0.8, voice=VOICES[0]):
        """Return how long after the first sound `speech_started` came, if it did."""
        data = await asyncio.to_thread(
            self.api.say, text, "pcm", voice=voice, sample_rate=self.rate
        )
        audio = unpack(data)
        loud = np.flatnonzero(np.abs(audio) > 0.05 * np.abs(audio).max())
        audio = np.pad(audio[loud[0] : loud[-1]], (0, int(silence * self.rate)))
        began, delay, known = self.now, None, len(self.of("speech_started"))
        for start in range(0, len(audio), self.rate // 50):
            self.now += 0.02
            block = pack(audio[start : start + self.rate // 50], self.form)
            self.send("input_audio_buffer.append", audio=b64(block))
            while jobs := self.jobs(TranscribeRequest):
                request = replace(jobs[0].request, model=None)
                chunks = await start_job(request, self.service, Job(seed=1))
                self.deliver(jobs[0], *[chunk async for chunk in chunks], end=True)
                self.transcripts.append(joined_text(jobs[0].chunks))
            if delay is None and len(self.of("speech_started")) > known:
                delay = self.now - began
        return delay


@FORMATS
async def test_backchannels_pass_and_stop_interrupts(api, pipeline, form):
    call = Call(api, pipeline, form)
    await call.say("When do you open?")
    reply = call.answer(ANSWER, end=False)
    for backchannel in ("Uh-huh.", "Okay."):
        assert await call.say(backchannel) is None
    assert await call.say("Stop, please.") < 0.4
    assert reply.ending == ("cancelled", "turn_detected")
    assert words(call.prompt[-1][1])[1:] == ["please"]  # a phone line cuts the "s" of "stop"


@pytest.mark.parametrize("offset", [0, 64, 128, 192])
async def test_a_short_word_reaches_the_asr_wherever_it_falls_in_a_frame(api, pipeline, offset):
    call = Call(api, pipeline, "audio/pcmu")
    call.write("When do you open?")
    call.respond()
    call.answer(ANSWER)
    call.send("input_audio_buffer.append", audio=b64(pack(np.zeros(4096 + offset), call.form)))
    await call.say("Stop.", voice=VOICES[1])
    assert call.transcripts[0]


@FORMATS
async def test_semantic_vad_waits_for_the_number(api, pipeline, form):
    call = Call(api, pipeline, form, type="semantic_vad")
    await call.say("My number is", silence=0.9)
    assert not call.of("speech_stopped")
    await call.say("on the back of the card.", silence=0.7)
    assert len(call.of("committed")) == 1
    assert words(call.prompt[-1][1])[1:] == words("number is on the back of the card")
