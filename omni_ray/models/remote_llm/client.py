"""The HTTP client of the upstream: sends a chat request, and reads its events."""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import aclosing, suppress
from ipaddress import ip_address
from typing import cast

import httpx2
from pydantic import ValidationError

from omni_ray import errors
from omni_ray.messages import Stream
from omni_ray.models.remote_llm.events import UpstreamEvent
from omni_ray.models.remote_llm.failures import UpstreamFailure
from omni_ray.models.remote_llm.options import RemoteOptions
from omni_ray.models.remote_llm.request import ADAPTABLE, Body, adapted
from omni_ray.models.remote_llm.secret import ApiKey

logger = logging.getLogger(__name__)
LARGEST_EVENT = 2**20  # bytes; also of a body that is not a stream
LAST_SECONDS = 2  # for the usage and the stream's end, once the reply is whole
# Admission is the gateway's job. A connection outlasts a caller's turn, to spare a TLS handshake.
POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=60)
Reader = Callable[[UpstreamEvent], bool]  # takes an event, and says whether it wants more


class UpstreamClient:
    """Makes no connection before the first request, so the upstream may be down at start."""

    def __init__(self, options: RemoteOptions, key: ApiKey) -> None:
        self._options, self._key, self._url = options, key, options.url
        self._tls = httpx2.create_ssl_context()
        self._refused: frozenset[str] = frozenset()  # the `ADAPTABLE` fields that it has refused
        self._pool: tuple[asyncio.AbstractEventLoop, httpx2.AsyncClient] | None = None

    async def stream(self, body: Body, read: Reader) -> None:
        """Pass each event of a reply to `read`. Cancelling this closes the request."""
        seconds = self._options.timeout_seconds
        # No error keeps its cause, whose text may quote the upstream.
        try:
            async with asyncio.timeout(seconds) as deadline:
                response = await self._accepted(body)
            async with aclosing(response):
                await self._read(response, read, deadline.when())
        except (TimeoutError, httpx2.TimeoutException) as error:
            if isinstance(error, httpx2.ConnectTimeout):
                problem = f"accepted no connection in {self._options.connect_seconds:g} s"
            else:
                problem = f"sent no token for {seconds:g} s"
            raise errors.UpstreamTimeout(f"the remote LLM {problem}") from None
        except (httpx2.ConnectError, httpx2.ProxyError) as error:
            reason = self._key.redact(str(error))
            raise errors.UpstreamUnavailable(f"cannot reach the remote LLM: {reason}") from None
        except (httpx2.SSEError, httpx2.DecodingError):
            problem = f"sent an event that is damaged, or larger than {LARGEST_EVENT} bytes"
            raise errors.UpstreamBadReply(f"the remote LLM {problem}") from None
        except (httpx2.HTTPError, OSError):
            raise errors.UpstreamCut("the connection to the remote LLM broke") from None

    async def _accepted(self, body: Body) -> httpx2.Response:
        """A successful response. If a field that we can do without is refused, ask without it."""
        refused = self._refused
        while True:
            sent = adapted(body, refused)
            response = await self._send(sent)
            if response.is_success:
                if learnt := refused - self._refused:
                    logger.info("adapting to the remote LLM: %s", ", ".join(sorted(learnt)))
                    self._refused |= learnt
                return response
            async with aclosing(response):
                text = await _text_of(response)
            failure = UpstreamFailure.of(text, response.status_code, response.headers)
            error = failure.error(self._key)
            named = {it for it in ADAPTABLE.findall(failure.text) if adapted(sent, [it]) != sent}
            if not (named and isinstance(error, errors.UpstreamRejected)):
                raise error
            refused |= named

    async def _send(self, body: Body) -> httpx2.Response:
        http = self._http()
        request = http.build_request("POST", self._url, content=json.dumps(body))
        # The upstream may close an idle connection just as we use it again.
        with suppress(httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError):
            return await http.send(request, stream=True)
        return await http.send(request, stream=True)

    async def _read(self, response: httpx2.Response, read: Reader, first: float | None) -> None:
        """Read to the stream's end, which frees its connection. Only tokens defer the deadline."""
        now, begun, whole = asyncio.get_running_loop().time, False, False
        try:
            async with (
                asyncio.timeout_at(first) as deadline,
                aclosing(self._data(response)) as stream,
            ):
                async for data in stream:
                    event = None if data == "[DONE]" else self._parse(data)
                    if event and not read(event):
                        return
                    if event and event.choice.delta.has_tokens and not whole:
                        begun = True
                        deadline.reschedule(now() + self._options.timeout_seconds)
                    if not whole and (event.choice.finish_reason if event else begun):
                        whole = True
                        deadline.reschedule(now() + LAST_SECONDS)
        except (TimeoutError, httpx2.TransportError):
            if not whole:
                raise
        if not whole:
            raise errors.UpstreamCut("the remote LLM's stream ended before its reply did")

    async def _data(self, response: httpx2.Response) -> Stream[str]:
        """The data of each server-sent event, or the body of a response that is not a stream."""
        if "text/event-stream" not in response.headers.get("content-type", "").lower():
            yield await _text_of(response)
            return
        source = httpx2.EventSource(response, LARGEST_EVENT)
        async with aclosing(cast(Stream[httpx2.ServerSentEvent], aiter(source))) as events:
            async for event in events:
                if event.event == "error":
                    raise UpstreamFailure.of(event.data).error(self._key)
                if event.event != "ping" and (data := event.data.strip()):
                    yield data

    def _parse(self, data: str) -> UpstreamEvent:
        try:
            event = UpstreamEvent.model_validate_json(data)
        except ValidationError:
            problem = "the remote LLM sent something other than a chat completion"
            raise errors.UpstreamBadReply(problem) from None
        if event.is_error:
            raise UpstreamFailure.of(data).error(self._key)
        return event

    def _http(self) -> httpx2.AsyncClient:
        """Connections belong to an event loop, and a script may run one loop after another."""
        loop = asyncio.get_running_loop()
        if not self._pool or self._pool[0] is not loop:
            headers = {"content-type": "application/json", "accept-encoding": "identity"}
            if self._key.value:
                headers["authorization"] = f"Bearer {self._key.value}"
            client = httpx2.AsyncClient(
                headers=headers,
                verify=self._tls,
                limits=POOL,
                timeout=httpx2.Timeout(None, connect=self._options.connect_seconds),
                trust_env=not _is_loopback(self._url.host),  # for the proxy variables
            )
            self._pool = loop, client
        return self._pool[1]


async def _text_of(response: httpx2.Response) -> str:
    """A body, cut off at about `LARGEST_EVENT`."""
    body = bytearray()
    async for piece in response.aiter_bytes():
        body += piece
        if len(body) > LARGEST_EVENT:
            break
    return body.decode(errors="replace")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
