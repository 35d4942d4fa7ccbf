"""Mixed requests, hang-ups and random kills. Run by `make soak`."""

import json
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from omni_ray.stages import STAGES
from tests.api.realtime.caller import calling
from tests.cluster.nodes import cluster
from tests.cluster.outages import QUESTION, over_http, over_socket
from tests.support import SENTENCES, until

SECONDS = float(os.environ.get("SOAK_SECONDS", 300))
CLIENTS, BETWEEN_KILLS = 3, 12
TEXT = " ".join(SENTENCES[:3])
SPARED = dict.fromkeys(STAGES, 2)
STORE = " - ".join(
    f"ray.{kind}_resources()['object_store_memory']" for kind in ("cluster", "available")
)


def requests_to(server):
    question, clip = server.say(QUESTION, "pcm"), server.say(TEXT)

    def leave_speech():
        with server.http.stream("POST", "/v1/audio/speech", json={"input": TEXT * 9}) as response:
            return bool(next(response.raise_for_status().iter_bytes()))

    def leave_call():
        with calling(server) as call:
            call.ask(QUESTION)
            return bool(call.until("output_audio.delta"))

    return {
        "speech": lambda: server.say(TEXT, "pcm"),
        "transcription": lambda: server.hear(clip).text,
        "chat": lambda: server.ask(QUESTION, seed=1).choices[0].message.content,
        "spoken chat": lambda: over_http(server, question, 24),
        "realtime": lambda: over_socket(server, question, 24),
        "speech hang-up": leave_speech,
        "realtime hang-up": leave_call,
    }


def resources(made):
    made.has(**SPARED)
    until(lambda: all(not any(r["calls"] for r in made.health().values()) for _ in range(8)))
    time.sleep(2)  # for Ray to free what the last calls held
    memory = 0
    for process in (process for node in made.nodes for process in node.processes):
        with suppress(psutil.NoSuchProcess):
            memory += process.memory_full_info().pss
    gateways = sum(psutil.Process(pid).memory_full_info().pss for pid in made.pids("gateway"))
    return {
        "MB": memory // 10**6,
        "gateways' MB": gateways // 10**6,
        "store bytes": made.ask_ray(STORE),
    }


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 900)
def test_nothing_is_lost_or_corrupted(tmp_path):
    sent, kills, lost, corrupted, over = Counter(), Counter(), [], [], threading.Event()

    def client(seed):
        choices = random.Random(seed)
        while not over.is_set():
            sent[kind := choices.choice(list(requests))] += 1
            try:
                if requests[kind]() != expected[kind]:
                    corrupted.append(kind)
            except Exception as error:
                lost.append(f"{kind}: {error!r}")

    with cluster(tmp_path, *STAGES * 2) as made, ThreadPoolExecutor(CLIENTS) as pool:
        made.deploy(every_stage={"autoscaling_config": {"min_replicas": 2, "max_replicas": 2}})
        requests = requests_to(made)
        for _ in range(3):  # to warm every replica
            expected = {kind: request() for kind, request in requests.items()}
        before, choices, end = resources(made), random.Random(0), time.monotonic() + SECONDS
        clients = pool.map(client, range(CLIENTS))
        try:
            while not over.wait(BETWEEN_KILLS) and time.monotonic() < end:
                stage, whole_node = choices.choice(STAGES), choices.random() < 0.25
                if made.replicas().get(stage):
                    kills[f"{stage} {'node' if whole_node else 'replica'}"] += 1
                    if whole_node:
                        made.remove(
                            choices.choice([n for n in made.nodes if n.labels["stage"] == stage])
                        )
                        made.start(stage=stage)
                    else:
                        made.kill_replica(stage, choices.choice)
        finally:
            over.set()
        list(clients)
        after = resources(made)
        report = {"sent": sent, "kills": kills, "resumes": made.log().count(" stage_lost")}
    report |= {"lost": lost, "corrupted": corrupted, "before": before, "after": after}
    print(json.dumps(report, indent=2))
    assert kills and sent.keys() == requests.keys()
    assert lost == corrupted == []
    assert after["store bytes"] <= before["store bytes"]
