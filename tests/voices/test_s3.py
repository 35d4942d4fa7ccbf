"""The voice store and a batch on MinIO, behind a proxy that counts requests: `make test-s3`."""

import http.client
import io
import os
import socket
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from omni_ray.archive.places import Place
from omni_ray.archive.results import BatchResults
from omni_ray.archive.rows import read_rows
from omni_ray.errors import StoreFailed, UnknownVoice, VoiceExists
from omni_ray.voices.consents import StoredConsent
from omni_ray.voices.store import VoiceStore
from tests.archive.test_results import row
from tests.e2e.batches import batch_command
from tests.support import ASR, SENTENCES, serving, until
from tests.voices.support import Client, cloner
from tests.voices.test_store import voice

pytestmark = pytest.mark.slow
MINIO = Path(__file__).parents[2] / ".venv-s3/bin/minio"
USER, PASSWORD = "test-user", "test-password"
CLIP = bytes(100_000)


class Proxy(ThreadingHTTPServer):
    """Records each request. `intercept` may delay one, or return an error to answer it with."""

    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.upstream, self.methods, self.bytes_read = upstream, [], []
        self.intercept = lambda request: None

    def during(self, action):
        """The methods of the requests that an action makes."""
        self.methods, self.bytes_read = [], []
        action()
        return self.methods


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.methods.append("LIST" if "list-type" in self.path else self.command)
        if error := self.server.intercept(self):
            status, data = error[0], f"<Error><Code>{error[1]}</Code></Error>".encode()
            headers = [("content-length", len(data))]
        else:
            with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as minio:
                minio.request(self.command, self.path, body, dict(self.headers))
                reply = minio.getresponse()
                status, headers, data = reply.status, reply.getheaders(), reply.read()
        self.server.bytes_read.append(len(data))
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = forward


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    home = tmp_path_factory.mktemp("minio")
    settings = {f"MINIO_{name}": "off" for name in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")}
    settings |= {"HOME": str(home), "MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD}
    command = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{port}", home / "data"]

    def is_ready():
        assert process.poll() is None
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port)) as probe:
            probe.request("GET", "/minio/health/cluster")
            return probe.getresponse().status == 200

    with subprocess.Popen(command, env=settings) as process:
        try:
            until(is_ready)
            sockets = psutil.Process(process.pid).net_connections()
            assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} <= {"127.0.0.1", "::1"}
            yield port
        finally:
            process.kill()


@pytest.fixture
def proxy(minio, monkeypatch):
    with Proxy(minio) as proxy:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.server_port}",
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture
def s3(proxy):
    from s3fs import S3FileSystem

    return S3FileSystem(skip_instance_cache=True, use_listings_cache=False)


@pytest.fixture
def place(s3):
    s3.call_s3("create_bucket", Bucket=(bucket := uuid.uuid4().hex))
    return f"s3://{bucket}/voices"


@pytest.mark.ray
def test_a_batch_reads_its_input_and_resumes_its_results_there(place, api, tmp_path):
    bucket = place.removesuffix("/voices")
    names, results = ["a [1]*.wav", "b/é.wav"], Place.of(f"{bucket}/out/calls.parquet")
    for name, sentence in zip(names, SENTENCES, strict=False):
        (Place.of(f"{bucket}/in") / name).write(io.BytesIO(api.say(sentence)))
    earlier = BatchResults(results)
    earlier.add(row("old.wav").model_copy(update={"model": ASR}))
    earlier.flush()
    for summary in ("2 done in", "2 done before"):
        with batch_command(
            tmp_path, "omni", f"{bucket}/in/", f"{bucket}/out/calls.parquet"
        ) as batch:
            assert batch.status() == 0 and summary in batch.log, batch.log
    results.copy_to(data := io.BytesIO())
    rows = list(read_rows(data, as_parquet=True))
    assert [each.path for each in rows] == [*names, "old.wav"] and "garden" in rows[0].text
    assert list(Place.of(f"{bucket}/out").files()) == [results.path]


def large(name="Anna", **fields):
    return voice(name).model_copy(update={"file_size": len(CLIP), **fields})


def operations(store):
    return [
        lambda: store.get("Anna"),
        lambda: store.add(voice(), b"clip"),
        lambda: store.remove("Anna"),
        store.voices,
    ]


@pytest.mark.parametrize("folder", ["", "/", "/a b/ü+c/"])
@pytest.mark.parametrize("owner", [None, "team-a", "../Team B"])
def test_a_voice_is_there_for_every_reader_until_it_is_removed(place, folder, owner):
    place, name = place.removesuffix("/voices") + folder, "José María"
    writer, reader = VoiceStore(place), VoiceStore(place)
    assert reader.voices(owner) == [] and reader.get(name, owner) is None
    writer.add(large(name), CLIP, owner)
    with pytest.raises(VoiceExists):
        writer.add(voice(name.upper()), b"clip", owner)
    assert reader.get(name, owner) == (large(name), CLIP) and reader.voices(owner) == [large(name)]
    assert reader.count("other") == 0 and reader.count() == (owner is None)
    writer.remove(name, owner)
    assert reader.get(name, owner) is None and reader.voices(owner) == []
    with pytest.raises(UnknownVoice):
        writer.remove(name, owner)


def test_each_operation_takes_few_requests(proxy, place):
    writer, reader = VoiceStore(place), VoiceStore(place)
    assert proxy.during(reader.voices) == ["LIST"]
    assert proxy.during(lambda: writer.add(large(), CLIP)) == ["LIST", "PUT"]
    assert proxy.during(lambda: reader.get("Anna")) == ["GET"]
    assert proxy.during(lambda: reader.get("Nobody")) == ["GET"]
    for number in range(99):
        writer.add(large(f"v{number}"), CLIP)
    assert proxy.during(reader.voices) == ["LIST", *["GET"] * 100]
    assert sum(proxy.bytes_read) < 100 * len(CLIP) / 5  # the clips stay where they are
    assert proxy.during(reader.voices) == ["LIST"]
    assert proxy.during(lambda: writer.remove("Anna")) == ["LIST", "DELETE"]
    writer.add(large(consent="new"), CLIP)
    assert proxy.during(reader.voices) == ["LIST", "GET"]
    assert len(voices := reader.voices()) == 100 and voices[0].consent == "new"


def test_the_api_takes_few_requests(proxy, place):
    with serving(cloner().pipeline, ["a"], voice_store=place) as server:
        client = Client(server, "a")
        client.upload("Mine", private="true").raise_for_status()
        client.upload("Ours").raise_for_status()
        assert proxy.during(lambda: client.speak("Mine").raise_for_status()) == ["GET"]
        assert proxy.during(lambda: client.speak("Ours").raise_for_status()) == ["GET", "GET"]
        assert len(client.listing().json()["voices"]) == 2
        assert proxy.during(client.listing) == ["LIST", "LIST"]


def test_a_listing_has_every_page_and_skips_damaged_files(s3, place):
    s3.pipe({f"{place}/{number}.txt": b"x" for number in range(1000)})
    s3.pipe({f"{place}/empty.voice": b"", f"{place}/junk.voice": b"junk"})
    VoiceStore(place).add(voice(), b"clip")
    store = VoiceStore(place, timeout=60)
    assert store.count() == 3 and store.voices() == [voice()]


def test_a_format_1_file_opens(s3, place):
    s3.put_file(Path(__file__).with_name("format_1") / "tone.voice", f"{place}/tone.voice")
    store = VoiceStore(place)
    assert store.voices() == [store.get("tone")[0]] and store.voices()[0].name == "Tone"


def test_one_of_many_gateways_creates_a_name(proxy, place):
    together = threading.Barrier(6, timeout=60)

    def hold(request):  # until each has seen that the name is free
        if request.command == "PUT":
            together.wait()

    def add(number):
        with suppress(VoiceExists):
            VoiceStore(place, timeout=60).add(mine := large(consent=str(number)), CLIP)
            return mine

    proxy.intercept = hold
    with ThreadPoolExecutor(6) as pool:
        winners = list(filter(None, pool.map(add, range(6))))
    assert len(winners) == 1 and VoiceStore(place).voices() == winners


def test_a_server_without_conditional_writes_still_stores_voices(proxy, place):
    proxy.intercept = lambda request: "if-none-match" in request.headers and (501, "NotImplemented")
    (store := VoiceStore(place)).add(voice(), b"clip")
    with pytest.raises(VoiceExists):
        store.add(voice(), b"other")
    assert store.get("Anna") == (voice(), b"clip")


def test_a_missing_bucket_is_named_and_never_created(s3):
    for operation in operations(VoiceStore("s3://no-such-bucket/voices")):
        with pytest.raises(StoreFailed, match="bucket does not exist"):
            operation()
    assert "no-such-bucket" not in s3.ls("")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"AWS_ACCESS_KEY_ID": "wrong-user"}, "rejected the credentials"),
        ({"AWS_SECRET_ACCESS_KEY": "wrong-password"}, "rejected the credentials"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "no S3 credentials"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no S3 credentials"),
    ],
)
def test_bad_credentials_are_named(place, monkeypatch, settings, cause):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    for operation in operations(VoiceStore(place)):
        with pytest.raises(StoreFailed, match=cause) as caught:
            operation()
        assert "wrong" not in caught.value.message


def test_a_server_that_is_down_is_named(proxy, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        for operation in operations(VoiceStore("s3://bucket/voices")):
            with pytest.raises(StoreFailed, match="cannot be reached"):
                operation()


def test_a_hung_server_frees_the_thread_and_is_used_again_when_it_recovers(proxy, place):
    store, recovered = VoiceStore(place, timeout=1), threading.Event()
    proxy.intercept = lambda request: None if recovered.wait(60) else (500, "InternalError")
    for operation in operations(store):
        with pytest.raises(StoreFailed, match="did not answer within 1 s"):
            operation()
    recovered.set()
    assert store.voices() == []


def test_a_consent_is_stored_renamed_and_removed_beside_the_voices(place, s3):
    store, consent = VoiceStore(place), StoredConsent.new("Anna", "en")
    store.consents.add(consent, CLIP, "alice")
    store.consents.rename(consent.id, "Anna B", ["alice", None])
    ((found, owner),) = VoiceStore(place).consents.newest(["alice", None], 5)
    assert (found.id, found.name, owner) == (consent.id, "Anna B", "alice")
    assert store.voices("alice") == store.consents.newest(["bob", None], 5) == []
    store.consents.remove(consent.id, ["alice", None])
    assert s3.find(place) == []
