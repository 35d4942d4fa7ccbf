"""Requests whose output can be compared, and ways to disturb them in mid-reply."""

import base64
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from omni_ray.media.raw import unpack
from tests.api.realtime.caller import calling
from tests.support import events, inline, sound_file, until

QUESTION = "Please tell me a long story about the sea."
TOKENS = 48
# The call, and the chunk of it, before which a replica stops and waits for its end.
POINTS = {"encoder": "transcribe 0", "thinker": "chat 6", "talker": "speak 1", "vocoder": "speak 3"}


def over_http(server, pcm, tokens=TOKENS):
    """A spoken question, greedy and seeded. Returns the text and the audio."""
    content = [inline(sound_file(unpack(pcm), 24_000))]
    body = {"messages": [{"role": "user", "content": content}], "modalities": ["audio"]}
    body |= {"stream": True, "temperature": 0, "seed": 1, "max_tokens": tokens}
    *chunks, last = events(server.http.post("/v1/chat/completions", json=body).raise_for_status())
    assert last == "[DONE]", last
    parts = [chunk["choices"][0]["delta"].get("audio", {}) for chunk in chunks]
    audio = b"".join(base64.b64decode(part.get("data", "")) for part in parts)
    return "".join(part.get("transcript", "") for part in parts), audio


def over_socket(server, pcm, tokens=TOKENS):
    """The protocol has no seed, so the probe fixes one."""
    with calling(server) as call:
        call.update(
            max_output_tokens=tokens, instructions="", audio={"input": {"turn_detection": None}}
        )
        call.append(unpack(pcm))
        call.sdk.input_audio_buffer.commit()
        call.sdk.response.create()
        reply = call.reply()
    assert reply.done["status"] != "failed", reply.done["status_details"]
    return reply.text, reply.audio


def assert_equal(result, expected):
    assert result == expected and expected and all(expected)


def assert_survives(cluster, stage, how, request, point=None, assert_same=assert_equal):
    """Runs the request twice. The second time, a `replica` or `node` dies, or it is a `freeze`."""
    began = time.time()
    expected, usual, began = request(), time.time() - began, time.time()
    halted, log = cluster.folder / "halted", cluster.folder / f"{stage}.times"
    (cluster.folder / f"halt-{stage}").write_text(point or POINTS[stage])
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(request)
        until(lambda: (halted.exists() and halted.read_text()) or outcome.done())
        assert not outcome.done(), f"it never reached the halt: {outcome.exception()}"
        node = cluster.node_of(pid := int(halted.read_text()))
        halted.unlink()
        if how == "replica":
            os.kill(pid, signal.SIGKILL)
        elif how == "node":
            cluster.remove(node)
        else:
            node.signal(signal.SIGSTOP)  # like a machine without power, it closes no connection
        ended = time.time()
        if how == "node" and not any(other.labels == node.labels for other in cluster.nodes):
            cluster.start(**node.labels)
        result = outcome.result()
        extra = time.time() - began - usual
    stall = min(at for at in map(float, log.read_text().split()) if at > ended) - ended
    print(f"\n{stage}, {how}: output after {stall:.2f} s; the request took {extra:+.2f} s")
    if how == "freeze":
        cluster.remove(node)
    assert_same(result, expected)
    return node
