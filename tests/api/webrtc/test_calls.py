"""WebRTC calls from aiortc, on loopback."""

import asyncio
import json
import logging
import re
import socket
from contextlib import asynccontextmanager
from itertools import accumulate, count

import numpy as np
import pytest
from aioice import stun
from aiortc.rtp import RtpPacket
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.api.webrtc.packets import UnbufferedPackets
from omni_ray.config import Args, parse
from omni_ray.errors import ConfigError
from omni_ray.runtime.metrics import SESSIONS
from omni_ray.runtime.streams import numbered
from tests.api.realtime.ledger import message
from tests.api.webrtc.phone import phone
from tests.scripted import Mortal, Stages
from tests.support import Recorder, error_of, serving, sound_file, tone, wer, words

CALLS = "/v1/realtime/calls"


async def tones(call):
    """A vocoder that says the number n as 0.2 s at 400 (n + 1) Hz."""
    async for n, chunk in numbered(call.inputs, call.consumed):
        audio = tone(0.2, 24_000, 400 * (1 + chunk.bulk["latent"][0] % 10))
        yield {"offset": n * 4800, "consumed": n + 1, "audio": audio, "sample_rate": 24_000}


def pitches(audio):
    """The tones that a recording has, in order."""
    frames = audio[: len(audio) // 2400 * 2400].reshape(-1, 2400)
    peaks = [round(abs(np.fft.rfft(f)).argmax() / 20) * 400 for f in frames if f.std() > 0.2]
    return list(dict.fromkeys(peaks))


async def post(server, offer, key="unused", path=CALLS, **headers):
    headers |= {"authorization": f"Bearer {key}", "content-type": "application/sdp"}
    return await asyncio.to_thread(server.http.post, path, content=offer, headers=headers)


@asynccontextmanager
async def calling(server, key="unused", **options):
    async with phone(**options) as call:
        response = await post(server, await call.offer(), key)
        assert (response.status_code, response.headers["content-type"]) == (201, "application/sdp")
        call.location, call.sdp = response.headers["location"], response.text
        await call.accept(response.text)
        yield call


def candidates(sdp):
    return set(re.findall(r"a=candidate:\S+ 1 udp \d+ (\S+) (\d+) typ (\w+)", sdp))


@pytest.fixture(scope="module")
def scripted():
    with serving(Stages(vocoder=tones).pipeline) as server:
        yield server


async def test_a_call_with_a_secret_survives_a_lost_replica_and_is_hung_up(caplog):
    stages, metrics = Stages(vocoder=tones), Recorder()
    stages.clients["vocoder"] = Mortal(stages.clients["vocoder"], [1])
    caplog.set_level(logging.INFO, "omni_ray.usage")
    limits = {"sessions": 1}
    with serving(stages.pipeline, ["key", "other"], metrics=metrics, limits=limits) as server:
        sdk = server.openai.with_options(api_key="key")
        secret = sdk.realtime.client_secrets.create(
            session={"type": "realtime", "instructions": "Count."}
        )
        async with calling(server, secret.value) as call:
            assert (await call.until("session.created"))[0]["session"]["instructions"] == "Count."
            assert {host for host, _, _ in candidates(call.sdp)} == {"127.0.0.1"}
            assert error_of(await post(server, "", "key")) == (429, None)
            assert error_of(await post(server, "", "wrong")) == (401, None)
            call.send("response.create")
            await call.until("output_audio_buffer.stopped")
            await call.until(lambda: pitches(call.audio) == [400, 800, 1200])
            hang_up = f"{call.location}/hangup"
            assert error_of(await post(server, "", "other", hang_up)) == (404, "call_id")
            await asyncio.to_thread(sdk.realtime.calls.hangup, call.location.rpartition("/")[2])
            await call.until(lambda: call.channel.readyState == "closed")
            await call.until(lambda: metrics.values(SESSIONS)[-1] == 0)
            assert error_of(await post(server, "", "key", hang_up)) == (404, "call_id")
    assert call.last.text == "0 1 2 " and not call.last.audio and not call.errors
    lines = [json.loads(r.message) for r in caplog.records if r.name == "omni_ray.usage"]
    (line,) = [line for line in lines if line["status"] == 201]
    assert (line["route"], line["priority"], line["outcome"]) == (CALLS, "live", "ok")
    assert line["key"] and line["input_audio_seconds"] and line["output_audio_seconds"] == 0.6


async def test_the_sdks_form_sets_the_session_and_a_clear_cuts_the_reply(scripted):
    async with phone() as call:
        session = {"type": "realtime", "max_output_tokens": 500}
        create = scripted.openai.realtime.calls.create
        answer = await asyncio.to_thread(create, sdp=await call.offer(), session=session)
        await call.accept(answer.text)
        assert (await call.until("session.created"))[0]["session"]["max_output_tokens"] == 500
        call.send("response.create")
        await call.until("output_audio_buffer.started")
        call.send("output_audio_buffer.clear")
        (truncated,) = await call.until("truncated")
        assert call.of("cleared") and call.last.ending == ("cancelled", "client_cancelled")
        assert 0 < truncated["audio_end_ms"] < 30_000
        call.send("session.update", session={"instructions": "x" * 262_000})  # its echo is longer
        call.send("conversation.item.create", item=message("Still there?", id="mine"))
        await call.until(lambda: "mine" in call.order)
        assert [error["code"] for error in call.errors] == ["too_large"]


async def test_a_commit_has_all_the_audio_before_it_however_many_packets_are_lost(scripted):
    async with calling(scripted) as call:
        await call.until("session.created")
        call.send("session.update", session={"audio": {"input": {"turn_detection": None}}})
        call.send("input_audio_buffer.append", audio="AAAA")
        dtls, numbers = call.peer.getSenders()[0].transport, count()
        send_rtp, sent = dtls._send_rtp, []

        async def lossy(data):
            if next(numbers) % 4 == 0:
                await send_rtp(data)
                sent.append(data)

        dtls._send_rtp = lossy
        await call.until(lambda: len(sent) > 12)  # which span about a second
        call.send("input_audio_buffer.commit")
        (transcript,) = await call.until("transcription.completed")
    assert transcript["usage"]["seconds"] > 0.8
    assert [error["param"] for error in call.errors] == ["audio"]


@given(st.integers(0, 2**16 - 1), st.lists(st.integers(0, 60)))
def test_packets_are_released_at_once_and_only_in_order(first, arrivals):
    packets, released = UnbufferedPackets(), []
    for n in arrivals:
        packet = RtpPacket(sequence_number=(first + n) % 2**16, timestamp=n, payload=b"x")
        released += [frame.timestamp for frame in packets.add(packet)[1]]
    assert released == sorted(set(accumulate(arrivals, max)))


async def test_a_call_that_never_connects_gives_back_its_slot_and_port():
    with (
        socket.socket(type=socket.SOCK_DGRAM) as taken,
        socket.socket(type=socket.SOCK_DGRAM) as bait,
    ):
        for each in (taken, bait):
            each.bind(("127.0.0.1", 0))
        port, metrics = taken.getsockname()[1], Recorder()
        webrtc = {"ports": [port, port], "announced_host": "127.0.0.2"}
        limits = {"upload_seconds": 0.3}
        with serving(Stages().pipeline, metrics=metrics, webrtc=webrtc, limits=limits) as server:
            async with phone() as call:
                aimed = f"127.0.0.1 {bait.getsockname()[1]} typ"
                offer = re.sub(r"127.0.0.1 \d+ typ", aimed, await call.offer())
                assert error_of(await post(server, offer)) == (429, None)
                taken.close()
                for _ in range(2):
                    answer = await post(server, offer)
                    assert candidates(answer.text) == {("127.0.0.2", str(port), "host")}
                    await call.until(lambda: metrics.values(SESSIONS)[-1] == 0)
        with pytest.raises(BlockingIOError):  # nothing went to the address in the offer
            bait.recv(1, socket.MSG_DONTWAIT)


@pytest.mark.extended
@pytest.mark.parametrize("vanishes, outcome", [(True, "client_stalled"), (False, "ok")])
async def test_a_dropped_call_has_its_own_outcome(scripted, monkeypatch, caplog, vanishes, outcome):
    monkeypatch.setattr("aioice.ice.CONSENT_INTERVAL", 0.1)
    caplog.set_level(logging.INFO, "omni_ray.usage")
    async with calling(scripted) as call:
        await call.until("session.created")
        if vanishes:
            monkeypatch.setattr("aioice.ice.StunProtocol.send_stun", lambda *arguments: None)
            call.peer.getSenders()[0].transport.transport._connection._query_consent_task.cancel()
        else:
            await call.peer.close()
        (line,) = await call.until(
            lambda: [r for r in caplog.records if r.name == "omni_ray.usage"]
        )
    assert json.loads(line.message)["outcome"] == outcome


async def test_the_configs_stun_server_is_asked_and_a_call_needs_no_channel():
    class Stun(asyncio.DatagramProtocol):
        def datagram_received(self, data, address):
            request = stun.parse_message(data)
            reply = stun.Message(stun.Method.BINDING, stun.Class.RESPONSE, request.transaction_id)
            reply.attributes["XOR-MAPPED-ADDRESS"] = ("127.0.0.3", 4000)
            mock.sendto(bytes(reply), address)

    loop, metrics = asyncio.get_running_loop(), Recorder()
    mock, _ = await loop.create_datagram_endpoint(Stun, ("127.0.0.1", 0))
    webrtc = {"ice_servers": [f"stun:127.0.0.1:{mock.get_extra_info('sockname')[1]}"]}
    with serving(Stages().pipeline, metrics=metrics, webrtc=webrtc) as server:
        async with calling(server, with_channel=False) as call:
            assert ("127.0.0.3", "4000", "srflx") in candidates(call.sdp)
            await call.until(lambda: len(call.audio))
        await call.until(lambda: metrics.values(SESSIONS)[-1] == 0)  # the client has left
    mock.close()


async def test_bad_offers_are_refused(scripted):
    async with phone() as call:
        offer = await call.offer()
    without = [re.sub(rf"a={name}.*\n", "", offer) for name in ("ice-pwd", "fingerprint", "setup")]
    video = offer + "m=video 9 UDP/TLS/RTP/SAVPF 96\r\n"
    for bad in ["", "hello", b"\xff", "m=audio", video, offer.replace("opus", "other"), *without]:
        assert error_of(await post(scripted, bad)) == (400, "sdp"), bad
    assert error_of(await post(scripted, offer + " " * 2**16)) == (413, None)
    assert error_of(await post(scripted, offer, origin="http://127.0.0.1:1")) == (403, None)
    for session, param in [
        ("{", "session"),
        ("[]", "session"),
        ('{"model": "x"}', "session.model"),
    ]:
        form = {"sdp": (None, offer), "session": (None, session)}
        assert error_of(scripted.http.post(CALLS, files=form))[1] == param


@pytest.mark.parametrize(
    "webrtc, problem",
    [
        ({"ports": [20, 10]}, "the first port and then the last"),
        ({"host": "example.com"}, "webrtc.host"),
        ({"host": 1}, "webrtc.host"),
        ({"ice_servers": ["127.0.0.1:3478"]}, "stun:HOST:PORT"),
        ({"ice_servers": ["turn:127.0.0.1"]}, "credential_env"),
        ({"ice_servers": ["stun:127.0.0.1", "stun:127.0.0.2"]}, "at most one"),
    ],
)
def test_a_bad_config_names_its_cause(webrtc, problem):
    with pytest.raises(ConfigError, match=problem):
        parse(Args, {"asr": "any", "webrtc": webrtc}, "args")


@pytest.mark.extended
async def test_a_spoken_question_is_answered_aloud(api):
    question = "What is the capital of France?"
    async with calling(api) as call:
        await call.until("session.created")
        call.microphone.left = await asyncio.to_thread(api.say, question, "pcm")
        await call.until("output_audio_buffer.stopped")
        await asyncio.sleep(0.3)  # the last packets are in the jitter buffer
    assert words(call.of("transcription.completed")[0]["transcript"]) == words(question)
    assert wer(call.last.text, api.hear(sound_file(call.audio, 48_000)).text) < 0.4
