"""The launcher's own answers, before Ray runs."""

import socket

import httpx2
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from deployments.launch.early_listener import EarlyListener, listen
from omni_ray.errors import ConfigError
from tests.e2e.servers import free_port

HOST = "127.0.0.1"


def test_every_route_says_what_the_server_is_doing():
    listener = EarlyListener({"host": HOST, "port": (port := free_port())}, "downloading")
    with httpx2.Client(base_url=f"http://{HOST}:{port}", trust_env=False) as http:
        health = http.get("/health")
        assert (health.status_code, health.json()["status"]) == (503, "loading")
        assert health.json()["reason"] == "the server is downloading"
        listener.activity = "starting Ray"
        refusal = http.post("/v1/audio/speech", json={"input": "Hi"})
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
        assert refusal.json()["error"]["message"] == "the server is starting Ray"
        with pytest.raises(InvalidStatus, match="503"):
            connect(f"ws://{HOST}:{port}/v1/realtime", proxy=None)
        listener.close()
        with pytest.raises(httpx2.TransportError):
            http.get("/health")


@pytest.mark.parametrize("reuse_port", [False, True], ids=["any server", "Serve's proxy"])
def test_a_port_that_is_served_is_refused(reuse_port):
    with socket.create_server((HOST, 0), reuse_port=reuse_port) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=f"cannot listen on {HOST}:{port}: .*in use"):
            listen(HOST, port)


def test_the_closed_connections_of_a_stopped_proxy_do_not_keep_its_port():
    with socket.socket() as proxy:
        proxy.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        proxy.bind(address := (HOST, free_port()))
        proxy.listen()
        with socket.create_connection(address) as client:
            proxy.accept()[0].close()
            assert client.recv(1) == b""
    with listen(*address) as listener:
        assert listener.getsockname() == address


def test_a_missing_certificate_is_named():
    options = {"host": HOST, "port": 0, "ssl_certfile": "no.pem", "ssl_keyfile": "no.key"}
    with pytest.raises(ConfigError, match="cannot load the certificate"):
        EarlyListener(options, "starting")
