import base64
import gzip
import json
import socket

import pytest
from fastapi import FastAPI, Response
from fastapi.responses import RedirectResponse, StreamingResponse
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.api.inputs.json_guard import JsonGuard
from omni_ray.config import Limits
from omni_ray.errors import InvalidRequest, TooLarge
from tests.scripted import Stages
from tests.support import asgi_server, error_of, inline, serving, sound_file, tone

LIMITS = {
    "audio_bytes": 100_000,
    "audio_seconds": 4,
    "speech_characters": 20,
    "text_characters": 50,
    "media_parts": 3,
    "json_depth": 8,
    "upload_seconds": 2,
    "fetch_seconds": 2,
}
FILES = {
    "small": sound_file(tone(1), 16_000),
    "half": sound_file(tone(2), 16_000),
    "heavy": sound_file(tone(3.5), 16_000),
    "long": sound_file(tone(5), 16_000, "FLAC"),
    "short": sound_file(tone(2.5), 16_000, "FLAC"),
}
CHAT = "/v1/chat/completions"


def file_server(visits):
    app = FastAPI()

    @app.get("/file/{name}")
    def file(name: str, chunked: bool = False):
        visits.append(name)
        return StreamingResponse(iter([FILES[name]])) if chunked else Response(FILES[name])

    app.get("/go")(lambda to: RedirectResponse(to))
    app.get("/circle")(lambda: RedirectResponse("/circle"))
    app.get("/endless")(lambda: StreamingResponse(iter(lambda: bytes(4096), None)))
    bomb = gzip.compress(bytes(10**7))
    app.get("/bomb")(lambda: Response(bomb, headers={"content-encoding": "gzip"}))
    return asgi_server(app)


@pytest.fixture(scope="module")
def listed():
    with file_server([]) as url:
        yield url


@pytest.fixture(scope="module")
def silent():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture(scope="module")
def server(listed, silent):
    hosts = [url.removeprefix("http://") for url in (listed, silent)]
    with serving(Stages().pipeline, limits=LIMITS, media_hosts=hosts) as server:
        yield server


def chat(server, *parts):
    return server.http.post(CHAT, json={"messages": [{"role": "user", "content": list(parts)}]})


def link(url):
    return {"type": "audio_url", "audio_url": {"url": url}}


def test_the_defaults_are_above_what_people_bring():
    assert Limits().audio_bytes >= 200 * 2**20
    assert Limits().audio_seconds >= 3 * 3600


@pytest.mark.parametrize(("name", "status"), [("small", 200), ("heavy", 413), ("long", 413)])
def test_limits_hold_however_the_audio_comes(server, listed, name, status):
    data, url = FILES[name], "/v1/audio/transcriptions"
    upload = server.http.build_request("POST", url, files={"file": data})
    kind = {"content-type": upload.headers["content-type"]}
    responses = [
        server.http.post(url, files={"file": data}),
        server.http.post(url, content=iter([upload.read()]), headers=kind),
        server.http.post(url, json=inline(data)),
        chat(server, inline(data)),
        chat(server, link("data:audio/wav;base64," + base64.urlsafe_b64encode(data).decode())),
        chat(server, link(f"{listed}/file/{name}")),
        chat(server, link(f"{listed}/file/{name}?chunked=true")),
    ]
    assert [response.status_code for response in responses] == [status] * 7


@pytest.mark.parametrize("name", ["half", "short"])
def test_clips_share_one_limit(server, name):
    assert chat(server, inline(FILES[name])).status_code == 200
    response = chat(server, inline(FILES[name]), inline(FILES[name]))
    assert error_of(response) == (413, "messages[0].content[1].input_audio")


def test_text_parts_and_depth(server):
    assert error_of(server.http.post("/v1/audio/speech", json={"input": "1" * 21})) == (
        413,
        "input",
    )
    assert error_of(chat(server, *[{"type": "text", "text": "a" * 26}] * 2)) == (413, "messages")
    assert error_of(chat(server, *[inline(b"")] * 4)) == (413, "messages")
    form = {"files": {"file": FILES["small"]}, "data": {"prompt": "a" * 51}}
    assert error_of(server.http.post("/v1/audio/transcriptions", **form)) == (413, "prompt")
    assert "deeper than the limit of 8" in server.http.post(CHAT, content="[" * 10**6).text


def test_a_form_limits_the_sum_of_its_text_fields():
    url, files = "/v1/audio/transcriptions", {"file": FILES["small"]}
    with serving(Stages().pipeline, limits={"text_characters": 50_000}) as server:
        fields = dict.fromkeys("ab", "a" * 190_000)
        assert server.http.post(url, files=files, data=fields).status_code == 200
        response = server.http.post(url, files=files, data=fields | {"c": "a" * 100_000})
    assert error_of(response) == (413, None) and "text fields exceed" in response.text


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"{", b'{"input": "\\ud800"}', b'{"speed": NaN}', b"\xff"]
)
def test_a_body_that_is_no_json_object(server, body):
    assert error_of(server.http.post("/v1/audio/speech", content=body)) == (400, None)


def status_of_raw(server, headers, body=b""):
    """Sends the start of a request that never ends."""
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 60) as connection:
        connection.sendall(f"POST {CHAT} HTTP/1.1\r\nhost: x\r\n{headers}\r\n\r\n".encode() + body)
        return int(connection.recv(100).split()[1])


def test_a_body_is_refused_before_it_has_all_come(server):
    assert status_of_raw(server, "content-length: 999999999") == 413
    assert (
        status_of_raw(server, "transfer-encoding: chunked", b'fffffff\r\n"' + b"a" * 1_200_000)
        == 413
    )
    assert status_of_raw(server, "content-length: 100", b"{") == 408


def depth(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


strings = st.text('"\\[]{}é', max_size=6)
documents = st.recursive(
    strings | st.integers(), lambda c: st.lists(c) | st.dictionaries(strings, c)
)


@given(documents, st.integers(1, 7))
def test_the_guard_finds_the_true_depth_however_the_bytes_arrive(document, size):
    def feed(guard, data=json.dumps([document]).encode()):  # noqa: B008
        for start in range(0, len(data), size):
            guard.feed(data[start : start + size])

    feed(JsonGuard(depth([document])))
    with pytest.raises(InvalidRequest):
        feed(JsonGuard(depth(document)))


def test_the_guard_limits_structure_but_not_strings():
    JsonGuard(8).feed(b'"' + b"[0," * 10**6)
    with pytest.raises(TooLarge):
        JsonGuard(8).feed(b"[" + b"0," * 10**6)


def test_remote_urls_are_off_by_default():
    visits = []
    with file_server(visits) as url, serving(Stages().pipeline) as server:
        assert "remote URLs are off" in chat(server, link(f"{url}/file/small")).text
    assert visits == []


def test_only_listed_hosts_are_reached_also_by_redirect(server, listed, tmp_path):
    (tmp_path / "a.wav").write_bytes(FILES["small"])
    assert chat(server, link(f"{listed}/go?to=/file/small")).status_code == 200
    visits = []
    with file_server(visits) as unlisted:
        disguised = f"{listed}@{unlisted.removeprefix('http://')}/file/small"
        for url in (f"{unlisted}/file/small", disguised, f"file://{tmp_path}/a.wav"):
            for tried in (url, f"{listed}/go?to={url}"):
                assert error_of(chat(server, link(tried))) == (
                    400,
                    "messages[0].content[0].audio_url",
                )
    assert visits == []
    assert chat(server, link(str(tmp_path / "a.wav"))).status_code == 400


def test_a_listed_host_that_misbehaves(server, listed, silent):
    problems = {
        f"{listed}/missing": "status 404",
        f"{listed}/circle": "redirects more than",
        f"{listed}/endless": "larger than the limit",
        f"{listed}/bomb": "in no known format",
        silent: "did not download in 2 seconds",
    }
    for url, problem in problems.items():
        assert problem in chat(server, link(url)).json()["error"]["message"]
