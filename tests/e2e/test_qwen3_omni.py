"""configs/qwen3-omni.yaml under a real `serve run`, with a tiny checkpoint and no GPUs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.realtime.caller import calling
from tests.api.realtime.test_long_calls import spoken_item
from tests.e2e.servers import serve_run
from tests.support import SENTENCES, THREADS, metric_samples, samples, until
from tests.tiny.requests import CONVERSATIONS, OPTIONS, ask, assert_same

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_omni):
    args = {"omni": {"model": str(tiny_omni.folder), "threads": THREADS, **OPTIONS}}
    with serve_run(tmp_path_factory.mktemp("e2e"), config="qwen3-omni", args=args) as server:
        yield server


def test_qwen3_omni_equals_generate_on_every_kind_of_media(server, omni_answers):
    assert_same(ask(server, "mixed"), omni_answers["mixed"])


def test_qwen3_omni_equals_generate_with_unlike_requests_at_once(server, omni_answers):
    with ThreadPoolExecutor(5) as pool:
        answers = pool.map(lambda name: ask(server, name), CONVERSATIONS)
    for name, answer in zip(CONVERSATIONS, answers, strict=True):
        assert_same(answer, omni_answers[name])


def test_qwen3_omni_serves_the_ordinary_routes(server, api):
    assert samples(server.say("Hi.", voice="chelsie"))[0].std() > 0.05
    assert server.hear(api.say(SENTENCES[0])).text


def test_a_calls_earlier_clips_are_not_encoded_or_prefilled_again(server):
    def cached_tokens():
        counts = (it for it in metric_samples(server) if it.name == "ray_omni_cached_tokens_total")
        return sum(it.value for it in counts if it.labels["stage"] == "thinker")

    with calling(server) as call:
        call.update(max_output_tokens=2, output_modalities=["text"], instructions="")
        for number in range(6):  # more than a window of tensors
            call.sdk.conversation.item.create(item=spoken_item(5, number))
        call.sdk.response.create()
        first = call.reply().done
        call.ask("Again.")
        second = call.reply().done
    stages = [[span["stage"] for span in done["timeline"]] for done in (first, second)]
    assert stages == [["encoder", "thinker"], ["thinker"]]
    assert second["usage"]["input_tokens"] > first["usage"]["input_tokens"] > 6 * 5 * 13
    until(lambda: cached_tokens() >= first["usage"]["input_tokens"])
