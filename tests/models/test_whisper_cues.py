"""What Whisper reports beside the text: how the text ends, and how sure the language is."""

import numpy as np

from omni_ray.media.raw import unpack
from omni_ray.messages import AudioInput, TranscribeOptions
from omni_ray.pipeline import Job
from omni_ray.runtime.streams import stream_of
from tests.support import SENTENCES, VOICES


async def test_a_cut_sentence_is_expected_to_go_on(api, pipeline):
    async def transcribed(audio, language=None):
        window = stream_of([AudioInput(audio=audio, sample_rate=16_000)])
        chunks = pipeline.transcribe(Job(), window, TranscribeOptions(language=language))
        (chunk,) = [chunk async for chunk in chunks]
        return chunk

    audio = unpack(api.say(SENTENCES[0], "pcm", voice=VOICES[0], sample_rate=16_000))
    whole, cut = await transcribed(audio), await transcribed(np.array_split(audio, 2)[0], "en")
    assert whole.ending.stop > 0.8 > cut.ending.stop
    assert whole.ending.more < 0.05 < cut.ending.more
    assert (whole.language, cut.language_probability) == ("en", None)
    assert 0.9 < whole.language_probability <= 1
