"""Answers on the server's port with a 503, from before the downloads until Serve's proxy is up."""

import errno
import os
import socket
import threading
from collections.abc import Mapping
from typing import Any

import uvicorn
from starlette.types import Receive, Scope, Send

from deployments.not_ready import not_ready
from omni_ray.errors import ConfigError, Loading

TLS_OPTIONS = ("ssl_keyfile", "ssl_certfile", "ssl_keyfile_password", "ssl_ca_certs")
WAIT_SECONDS = 2


class EarlyListener:
    """An HTTP server on a thread. It shares its port with the proxy, so there is no gap."""

    def __init__(self, http_options: Mapping[str, Any], activity: str) -> None:
        self.activity = activity  # completes "the server is ..."
        tls: dict[str, Any] = {key: http_options.get(key) for key in TLS_OPTIONS}
        config = uvicorn.Config(
            self._answer, interface="asgi3", lifespan="off", log_config=None, **tls
        )
        try:
            config.load()
        except OSError as error:
            raise ConfigError(f"http_options: cannot load the certificate: {error}") from None
        self._server = uvicorn.Server(config)
        listener = listen(http_options["host"], int(http_options["port"]))
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join(WAIT_SECONDS)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        await not_ready(scope, Loading(f"the server is {self.activity}"))(scope, receive, send)


def listen(host: str, port: int) -> socket.socket:
    """A listening socket with SO_REUSEPORT, as the proxy's has, on a port that nobody serves.

    Without that option, the closed connections of a server that has just stopped would keep the
    port for a minute. With it, a bind also succeeds beside a running one, so this tries to connect.
    """
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
            listener.setsockopt(socket.SOL_SOCKET, option, 1)
        listener.bind((host, port))
        with socket.socket(listener.family) as probe:
            probe.settimeout(WAIT_SECONDS)
            if probe.connect_ex(listener.getsockname()) == 0:
                raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
        listener.listen()
    except (OSError, OverflowError) as error:
        listener.close()
        raise ConfigError(f"cannot listen on {host}:{port}: {error}") from None
    return listener
