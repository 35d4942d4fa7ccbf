import base64
from dataclasses import replace

import numpy as np
import pytest

from omni_ray.media.tempo import Tempo
from omni_ray.messages import AudioChunk, WordTime
from omni_ray.pipeline.tempo import TempoTail, at_speed
from omni_ray.runtime.streams import stream_of
from tests import scripted
from tests.support import events, serving, tone


async def test_audio_is_stretched():
    words = [WordTime(word="Hi", start=0, end=1)]
    audio = AudioChunk(offset=7, audio=tone(1), sample_rate=16_000, words=words)
    stretched, tail = await scripted.collect(at_speed(stream_of([audio]), 2))
    assert (stretched.offset, stretched.words, type(tail)) == (7, None, TempoTail)
    assert len(stretched.audio) + len(tail.audio) == pytest.approx(8000, rel=0.05)


def test_the_tail_is_sent_with_the_last_event_and_is_not_in_the_usage():
    tempo = Tempo(0.5, 24_000)
    sizes = [len(tempo.feed(np.full(2400, n / 2**15, np.float32))) for n in (1, 2, 3)]
    tail = len(tempo.feed(None))
    stages = scripted.Stages(spec=replace(scripted.SPEC, supports_speed=False))
    body = {"input": "1 2 3", "speed": 0.5, "response_format": "pcm", "stream": True}
    with serving(stages.pipeline) as server:
        *deltas, done = events(server.http.post("/v1/audio/speech", json=body))
    assert [len(base64.b64decode(delta["audio"])) // 2 for delta in deltas] == [*sizes, tail]
    assert done["usage"]["output_tokens"] == round(sum(sizes) / 24_000 * 50)
