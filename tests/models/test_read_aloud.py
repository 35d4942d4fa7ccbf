"""The text front end through the families: real silences, word times and pronunciations."""

import base64
import json
from itertools import pairwise

import numpy as np
import pytest

from benchmarks.pauses import silences
from omni_ray.config import Args, LexiconConfig
from omni_ray.errors import InvalidRequest
from omni_ray.in_process import load_pipeline
from omni_ray.messages import TextInput
from omni_ray.models.kokoro.g2p import g2p_for
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.streams import stream_of
from tests.kokoro import kokoro_folder
from tests.scripted import Mortal, collect, joined, part
from tests.support import VOICES, sound_file, wer
from tests.text.reading import read

DOCUMENT = 'Well, go. Stop.\n- tea\n\nSoon\n# Plan\nWait <break time="2s"/> now'
BREAKS = '<break time="1s"/>Go.<break time="2s"/>Stop.<break time="1s"/>'


async def speak(pipeline, text, voice=VOICES[0], **options):
    inputs = stream_of([TextInput(text=text)])
    return await collect(pipeline.speak(Job(seed=1), inputs, Voice(voice, words=True, **options)))


def word_times(chunks):
    return [word for chunk in chunks for word in chunk.words or ()]


def check_pauses(chunks):
    comma, sentence, item, paragraph, before_heading, after_heading, asked = silences(chunks)
    assert 0.1 < comma < sentence - 0.1 and 0.45 < sentence < item - 0.05
    assert item < paragraph < min(before_heading, after_heading) < 1.5
    assert asked == pytest.approx(2, abs=0.2)
    assert len(joined(chunks)) / chunks[0].sample_rate < word_times(chunks)[-1].end + 0.4


@pytest.mark.parametrize("voice", VOICES)
async def test_piper_pauses_as_a_reader_would(pipeline, voice):
    check_pauses(await speak(pipeline, DOCUMENT, voice))


@pytest.mark.slow
async def test_kokoro_pauses_as_a_reader_would():
    check_pauses(await speak(load_pipeline(Args(tts=str(kokoro_folder()))), DOCUMENT, "af_heart"))


async def test_breaks_scale_with_speed_and_survive_a_crash(pipeline):
    chunks = await speak(pipeline, BREAKS, speed=2)
    quiet = [len(chunk.audio) / chunk.sample_rate for chunk in chunks if not chunk.audio.any()]
    assert quiet == pytest.approx([0.5, 1, 0.5], abs=0.1)
    assert all(a.offset + len(a.audio) == b.offset for a, b in pairwise(chunks))
    for lifetimes in ([1, 1, 1], [len(chunks) - 1, 1]):
        stages = {name: Mortal(pipeline.stages[name], lifetimes) for name in ("talker", "vocoder")}
        resumed = await speak(Pipeline(pipeline.specs, stages), BREAKS, speed=2)
        assert np.array_equal(joined(resumed), joined(chunks))
        assert word_times(resumed) == word_times(chunks)


async def test_whisper_hears_the_lexicon_and_ssml_and_the_times_are_the_written_words(
    pipeline, api
):
    lexicon = LexiconConfig.model_validate({"Qx": "kitchen", "Zzv": "/ˈɡɑː.dən/"})
    text = '<think>Hm.</think>The Qx and the Zzv are <phoneme ph="ˈjɛl.oʊ">red</phoneme> at 6:00.'
    chunks = await speak(Pipeline(pipeline.specs, pipeline.stages, lexicon=lexicon), text)
    heard = api.hear(sound_file(joined(chunks), chunks[0].sample_rate)).text.replace("6", "six")
    assert wer("The kitchen and the garden are yellow at six o'clock.", heard) == 0
    assert " ".join(w.word for w in word_times(chunks)) == "The Qx and the Zzv are red at 6:00."


def test_ipa_leaves_the_words_around_it_as_they_were(pipeline):
    (clause,) = read(
        'A <phoneme ph="təˈmeɪ.toʊ">x</phoneme> or (the <phoneme ph="ˈræt">y</phoneme>)'
    )
    kokoro = g2p_for("a").phonemes(clause.words)
    assert kokoro.text == "ɐ təmˈAtO ɔɹ (ðə ɹˈæt)"
    assert [kokoro.text[start:end] for _, start, end in kokoro.words][1] == "təmˈAtO"
    prior, *_ = part(pipeline, "talker")._priors.values()
    assert "".join(prior.phonemiser.phonemes(clause.words)).startswith("ɐ təmˈeɪtoʊ ɔː")


@pytest.mark.parametrize(
    ("language", "written"), [("z", "我们去WHO开会。"), ("j", "明日WHOに行く。")]
)
def test_a_language_without_spaces_times_the_written_word(language, written):
    g2p = g2p_for(language)
    (clause,) = read(written, locale=g2p.locale, lexicon={"WHO": "世界"})
    phonemes = g2p.phonemes(clause.words)
    assert phonemes.text == g2p(written.replace("WHO", "世界")).text
    words = [word.written for word in phonemes.words]
    assert "WHO" in words and "".join(words) == written[:-1]


async def test_a_text_wholly_in_a_script_that_the_voice_lacks_is_refused(pipeline):
    for text in ("สวัสดี", "Привет, мир. " * 5 + "Hello."):
        with pytest.raises(InvalidRequest, match="cannot read the script"):
            await speak(pipeline, text)
    assert word_times(await speak(pipeline, "สวัสดี! Hello."))[-1].word == "Hello."
    quoted = "สวัสดี. " * 7 + "That is how people greet each other in Thailand, seven times over."
    assert word_times(await speak(pipeline, quoted))[-1].word == "over."


@pytest.mark.parametrize(
    "off", [{"normalize": False}, {"normalization_options": {"normalize": False, "other": 1}}]
)
def test_a_request_can_turn_normalising_off(api, off):
    def seconds(**fields):
        body = {"input": "1875", "stream": True, "response_format": "pcm", "seed": 1, **fields}
        lines = api.http.post("/v1/audio/speech", json=body).text.splitlines()
        events = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
        return sum(len(base64.b64decode(event.get("audio", ""))) for event in events) / 48_000

    assert seconds(**off) > 1.3 * seconds()  # "one thousand eight hundred and seventy-five"
