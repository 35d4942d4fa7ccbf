"""The steps in docs/deployment.md that change a model with no downtime, under constant requests."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import yaml

from deployments.launch.layouts import find_config, load
from omni_ray.stages import STAGES
from tests.api.realtime.caller import calling
from tests.cluster.nodes import cluster
from tests.stamped import number_in
from tests.support import until

pytestmark = pytest.mark.slow
# Longer than a gateway takes to start, so that a new one meets old replicas.
LOADING = {"load_seconds": 8}
OLD, NEW = {"model": "1"}, {"model": "2", **LOADING}


def deploy(made, stage_options, *entries, wait=True):
    args = {"llm": list(entries), "limits": {"ping_seconds": 30}}
    args["tts"] = [entry | {"voices": [f"voice{entry['model']}"]} for entry in entries]
    config = load(find_config("omni"))
    config["applications"][0]["args"] = args
    (path := made.folder / "serve.yaml").write_text(yaml.safe_dump(config))
    made.deploy(
        path,
        layout=None,
        wait=wait,
        application={"import_path": "tests.cluster.updating:build"},
        stages={stage: dict(stage_options) for stage in STAGES[1:]},
    )


def ask(made, model="", voice=""):
    """The stamps of an LLM and of a speaker, or the errors."""
    body = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
    chat = made.http.post("/v1/chat/completions", json=body)
    body = {"input": "Hi", "voice": voice, "response_format": "pcm"}
    speech = made.http.post("/v1/audio/speech", json=body)
    return (
        chat.json()["choices"][0]["message"]["content"] if chat.is_success else chat.text,
        number_in(speech.content) if speech.is_success else speech.text,
    )


@contextmanager
def constantly(request):
    """Counts the results of requests that follow one another for as long as the block lasts."""
    results, enough = Counter(), threading.Event()

    def repeat():
        while not enough.wait(0.05):
            results.update(request())

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield results
        finally:
            enough.set()
        running.result()
    print(dict(results))


@pytest.mark.parametrize(
    "spare", [{"max_surge_percent": 100}, {"num_replicas": 2}], ids=["surge", "two replicas"]
)
def test_a_model_is_added_made_the_default_and_the_old_one_removed(tmp_path, spare):
    with cluster(tmp_path, HF_HUB_OFFLINE="1") as made:
        deploy(made, spare, OLD)

        def by_default():
            counts = made.replicas()
            assert all(counts.values()), counts  # so no request waits for a model to load
            return ask(made)

        with constantly(by_default) as results:
            deploy(made, spare, OLD, NEW, wait=False)
            until(lambda: "llm-2" in made.http.get("/v1/models").text, 300)
            with constantly(lambda: ask(made, "llm-2", "voice2")) as early:
                made.deployed()
        assert set(results) == {"111", 110} and set(early) == {"222", 220}
        assert "model_not_loaded" in made.log("serve/replica_*thinker*")

        with constantly(by_default) as results:
            deploy(made, spare, NEW, OLD)
        assert set(results) == {"111", 110, "222", 220}

        with constantly(by_default) as results:
            with calling(made) as call, calling(made, model="llm-1") as stale:
                old_replicas = {pid for stage in STAGES for pid in made.pids(stage)}
                deploy(made, spare, NEW, wait=False)
                until(lambda: not any(old_replicas & {*made.pids(s)} for s in STAGES), 300)
                call.ask("Hi")
                reply = call.reply()
                assert (reply.text, number_in(reply.audio)) == ("222", 220)
                stale.ask("Hi")
                details = stale.until("response.done")["response"]["status_details"]
                assert details["error"]["code"] == "model_removed"
            made.deployed()
        assert set(results) == {"222", 220}
