"""The steps in docs/deployment.md that change a model with no downtime, under constant requests."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import yaml

from deployments.launch.layouts import find_config, load
from tests.api.realtime.caller import calling
from tests.api.webrtc.phone import phone
from tests.cluster.nodes import cluster
from tests.stamped import number_in
from tests.support import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]  # it deploys four times
SURGE = {"max_surge_percent": 100}
SPARES = {"thinker": {"num_replicas": 2}, "talker": SURGE, "vocoder": SURGE}  # both ways


def deploy(made, *entries, wait=True):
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
        stages=SPARES,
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


async def hold_a_webrtc_call(made, update):
    """It is no request to Serve, and yet the old gateway must wait for it."""
    async with phone() as call:
        offer = await call.offer()
        answer = await asyncio.to_thread(made.http.post, "/v1/realtime/calls", content=offer)
        await call.accept(answer.text)
        await call.until("session.created")
        old_replicas = {pid for stage in SPARES for pid in made.pids(stage)}
        await asyncio.to_thread(update)

        def is_replaced():
            is_new = made.http.get("/v1/models").json()["data"][0]["id"] == "llm-2"
            return is_new and not any(old_replicas & {*made.pids(stage)} for stage in SPARES)

        await asyncio.to_thread(until, is_replaced, 300)
        call.send("response.create")
        await call.until("output_audio_buffer.stopped")
        assert call.last.text == "111"


def test_a_model_is_added_made_the_default_and_the_old_one_removed(tmp_path):
    gate = tmp_path / "gate"
    old, new = {"model": "1"}, {"model": "2", "gate": str(gate)}
    with cluster(tmp_path, HF_HUB_OFFLINE="1") as made:
        deploy(made, old)

        def by_default():
            counts = made.replicas()
            assert all(counts[stage] for stage in SPARES), counts  # so nothing waits for a load
            return ask(made)

        with constantly(by_default) as results:
            gate.touch()  # so that the new gateway meets old replicas
            deploy(made, old, new, wait=False)
            until(lambda: "llm-2" in made.http.get("/v1/models").text, 300)
            with constantly(lambda: ask(made, "llm-2", "voice2")) as early:
                until(lambda: "model_not_loaded" in made.log("serve/replica_*thinker*"))
                served = results.total()
                until(lambda: results.total() > served + 10)
                assert not early
                gate.unlink()
                made.deployed()
        assert set(results) == {"111", 110} and set(early) == {"222", 220}

        with constantly(by_default) as results:
            asyncio.run(hold_a_webrtc_call(made, lambda: deploy(made, new, old, wait=False)))
            made.deployed()
        assert set(results) == {"111", 110, "222", 220}

        with constantly(by_default) as results:
            with calling(made) as call, calling(made, model="llm-1") as stale:
                old_replicas = {pid for stage in SPARES for pid in made.pids(stage)}
                deploy(made, new, wait=False)
                until(lambda: not any(old_replicas & {*made.pids(s)} for s in SPARES), 300)
                # Both sessions are still on the old gateway.
                call.ask("Hi")
                reply = call.reply()
                assert (reply.text, number_in(reply.audio)) == ("222", 220)
                stale.ask("Hi")
                details = stale.until("response.done")["response"]["status_details"]
                assert details["error"]["code"] == "model_removed"
            made.deployed()
        assert set(results) == {"222", 220}
