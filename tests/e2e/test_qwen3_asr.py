"""configs/qwen3-asr.yaml under a real `serve run`, with a tiny checkpoint, in a cascade."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from omni_ray.media.decode import decode
from omni_ray.media.recording import Recording
from omni_ray.media.windows import windows
from tests.e2e.servers import serve_run
from tests.support import LLM, SENTENCES, inline
from tests.tiny.qwen3_asr import expected_tokens


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_asr):
    asr = {"model": str(tiny_asr.folders["makers"]), "precision": "float32", "engine": "torch"}
    args = {"asr": asr, "llm": LLM}
    with serve_run(tmp_path_factory.mktemp("e2e"), config="qwen3-asr", args=args) as server:
        yield server


def reference(tiny, clip, **options):
    """transformers' transcript of each window that the gateway cuts."""
    list(decode(io.BytesIO(clip), recording := Recording(16_000), 100))
    cut = [window["audio"] for step in windows(recording, 30) for window in step]
    return [tiny.tokenizer.decode(expected_tokens(tiny, audio, **options)) for audio in cut]


def test_qwen3_asr_equals_generate_alone_and_with_unlike_requests_at_once(server, api, tiny_asr):
    cases = [
        (api.say("Hello."), {}, {}),
        (api.say(SENTENCES[0]), {"language": "en-GB"}, {"language": "English"}),
        (api.say(" ".join(SENTENCES[:4])), {"prompt": "Names"}, {"context": "Names"}),
        (api.say(SENTENCES[5], "mp3"), {"language": "Thai"}, {"language": "Thai"}),
    ]
    expected = [" ".join(reference(tiny_asr, clip, **theirs)) for clip, _, theirs in cases]
    assert [server.hear(clip, **ours).text for clip, ours, _ in cases] == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda c: server.hear(c[0], **c[1]).text, cases)) == expected


def test_qwen3_asr_streams_long_audio(server, api, tiny_asr):
    *deltas, done = server.hear(clip := api.say(" ".join(SENTENCES * 2)), stream=True)
    expected = reference(tiny_asr, clip)
    assert [event.delta.strip() for event in deltas] == expected
    assert len(expected) > 1
    assert done.text == " ".join(expected)


def test_qwen3_asr_hears_for_a_chat_model(server, api):
    heard = server.hear(clip := api.say("Hello.")).text
    spoken, typed = (server.ask(content, max_tokens=5) for content in ([inline(clip)], heard))
    assert (spoken.usage, spoken.choices) == (typed.usage, typed.choices)
