"""Mixed keys, priorities and requests, with hang-ups and random kills. Run by `make soak`."""

import json
import os
import random
import statistics
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import numpy as np
import psutil
import pytest
import yaml

from omni_ray.stages import STAGES
from tests.api.realtime.caller import calling
from tests.cluster.nodes import cluster
from tests.cluster.outages import QUESTION, over_http, over_socket
from tests.support import SENTENCES, Server, until

SECONDS = float(os.environ.get("SOAK_SECONDS", 1800))
BETWEEN_KILLS, PERIODS = 20, 6
# Each has a client of its own.
KEYS = {
    "phone": {"key": "soak-phone"},
    "web": {"key": "soak-web", "priority": "interactive", "requests": 8},
    "archive": {"key": "soak-archive", "priority": "bulk"},
}
TEXT = " ".join(SENTENCES[:3])
SYSTEM = {"role": "system", "content": f"{TEXT} " * 12}  # long enough to share its KV cache
SPARED = dict.fromkeys(STAGES, 2)
STORE = " - ".join(
    f"ray.{kind}_resources()['object_store_memory']" for kind in ("cluster", "available")
)


def with_key(url, name):
    server = Server(url, KEYS[name]["key"])
    server.http.headers["authorization"] = f"Bearer {KEYS[name]['key']}"
    return server


def requests_to(server):
    question, clip = server.say(QUESTION, "pcm"), server.say(TEXT)

    def answer(**options):
        return server.ask(QUESTION, seed=1, **options).choices[0].message.content

    def leave_speech():
        with server.http.stream("POST", "/v1/audio/speech", json={"input": TEXT * 9}) as response:
            return bool(next(response.raise_for_status().iter_bytes()))

    def leave_call():
        with calling(server) as call:
            call.ask(QUESTION)
            return bool(call.until("output_audio.delta"))

    def leave_prefill():
        body = {"messages": [{"role": "user", "content": f"{time.time()} {TEXT * 100}"}]}
        with pytest.raises(httpx2.ReadTimeout):
            server.http.post("/v1/chat/completions", json=body, timeout=1)

    return {
        "speech": lambda: server.say(TEXT, "pcm"),
        "transcription": lambda: server.hear(clip).text,
        "chat": answer,
        "long chat": lambda: answer(history=[SYSTEM]),
        "spoken chat": lambda: over_http(server, question, 24),
        "realtime": lambda: over_socket(server, question, 24),
        "speech hang-up": leave_speech,
        "realtime hang-up": leave_call,
        "prefill hang-up": leave_prefill,
    }


def megabytes(pids):
    total = 0
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            total += psutil.Process(pid).memory_full_info().uss
    return total // 10**6


def medians(sizes):
    return " ".join(f"{statistics.median(part):.0f}" for part in np.array_split(sizes, PERIODS))


def stored_when_idle(made):
    made.has(**SPARED)
    until(lambda: all(not any(r["calls"] for r in made.health().values()) for _ in range(8)))
    time.sleep(2)  # for Ray to free what the last calls held
    return made.ask_ray(STORE)


def kill_one(made, spared, choices):
    """Kill a replica or its node, and say which."""
    stage, whole_node = choices.choice(STAGES), choices.random() < 0.25
    if not (pids := set(made.pids(stage)) - spared):
        return None
    node = made.node_of(min(pids))
    if whole_node and spared.isdisjoint(process.pid for process in node.processes):
        made.remove(node)
        made.start(stage=stage)
        return f"{stage} node"
    made.kill_replica(stage, lambda _: min(pids))
    return f"{stage} replica"


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 1200)
def test_nothing_is_lost_or_corrupted(tmp_path):
    sent, kills, lost, corrupted, over = Counter(), Counter(), [], [], threading.Event()
    by_key, memory = Counter(), defaultdict(list)

    def client(name):
        choices = random.Random(name)
        while not over.is_set():
            sent[kind := choices.choice(list(expected))] += 1
            by_key[name] += 1
            try:
                if requests[name][kind]() != expected[kind]:
                    corrupted.append(f"{name}, {kind}")
            except (Exception, pytest.fail.Exception) as error:
                lost.append(f"{name}, {kind}: {error!r}")

    (keys := tmp_path / "keys.yaml").write_text(yaml.safe_dump(KEYS))
    with (
        cluster(tmp_path, *STAGES * 2, OMNI_RAY_API_KEYS_FILE=str(keys)) as made,
        ThreadPoolExecutor(len(KEYS)) as pool,
    ):
        made.deploy(every_stage={"autoscaling_config": {"min_replicas": 2, "max_replicas": 2}})
        requests = {name: requests_to(with_key(made.url, name)) for name in KEYS}
        for own in requests.values():  # to warm every replica
            expected = {kind: request() for kind, request in own.items()}
        stored, choices, end = stored_when_idle(made), random.Random(0), time.monotonic() + SECONDS
        # One replica of each stage is never killed, or a leak could not show.
        watched = {stage: [min(made.pids(stage))] for stage in STAGES}
        spared = {pid for (pid,) in watched.values()}
        gateways = made.pids("gateway")
        head = [process.pid for process in made.nodes[0].processes if process.pid not in gateways]
        watched |= {"gateways": gateways, "Ray's head": head}
        clients = pool.map(client, KEYS)
        try:
            while not over.wait(BETWEEN_KILLS) and time.monotonic() < end:
                for name, pids in watched.items():
                    memory[name].append(megabytes(pids))
                if killed := kill_one(made, spared, choices):
                    kills[killed] += 1
        finally:
            over.set()
        list(clients)
        log = made.log()
        report = {"sent": sent, "by key": by_key, "kills": kills, "lost": lost}
        report |= {"corrupted": corrupted, "resumes": log.count(" stage_lost")}
        report["private MB, by sixth"] = {name: medians(sizes) for name, sizes in memory.items()}
        print(json.dumps(report, indent=2))  # first, as the cluster may fail to recover
        stored_after = stored_when_idle(made)
    assert kills and sent.keys() == expected.keys()
    assert lost == corrupted == []
    assert stored_after <= stored
    assert all(name in log and entry["key"] not in log for name, entry in KEYS.items())
