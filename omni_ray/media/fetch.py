"""Downloads from the hosts that the operator has listed, and from nowhere else."""

import asyncio
from collections.abc import Collection
from functools import cache
from typing import IO

import httpx2

from omni_ray.errors import InvalidRequest, TooLarge

REDIRECTS = 5
PORTS = {"http": 80, "https": 443}
_tls = cache(httpx2.create_ssl_context)


async def fetch(
    address: str, into: IO[bytes], hosts: Collection[str], max_bytes: int, seconds: float
) -> None:
    try:
        url = _allowed(httpx2.URL(address), hosts)
        tls = await asyncio.to_thread(_tls)
        # Uncompressed, so that the bytes counted are the bytes stored.
        plain = {"accept-encoding": "identity"}
        async with (
            asyncio.timeout(seconds),
            httpx2.AsyncClient(trust_env=False, timeout=None, headers=plain, verify=tls) as client,
        ):
            for _ in range(REDIRECTS + 1):
                async with client.stream("GET", url) as response:
                    if not response.next_request:
                        await _save(response, into, max_bytes)
                        return
                    url = _allowed(response.next_request.url, hosts)
    except TimeoutError:
        raise InvalidRequest(f"the URL did not download in {seconds:g} seconds") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise InvalidRequest(f"the URL cannot be fetched ({type(error).__name__})") from None
    raise InvalidRequest(f"the URL redirects more than {REDIRECTS} times")


def _allowed(url: httpx2.URL, hosts: Collection[str]) -> httpx2.URL:
    if url.scheme not in PORTS:
        raise InvalidRequest("a URL must begin with data:, http: or https:")
    if not hosts:
        raise InvalidRequest("remote URLs are off: the config lists no `media_hosts`")
    host = f"[{url.host}]" if ":" in url.host else url.host
    port = url.port or PORTS[url.scheme]
    if port not in range(2**16) or not {host, f"{host}:{port}"} & {h.lower() for h in hosts}:
        raise InvalidRequest(f"'{host[:100]}:{port}' is not among the config's `media_hosts`")
    return url


async def _save(response: httpx2.Response, into: IO[bytes], max_bytes: int) -> None:
    if not response.is_success:
        raise InvalidRequest(f"the URL answered with status {response.status_code}")
    too_large = TooLarge(f"the download is larger than the limit of {max_bytes} bytes")
    if int(response.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    async for chunk in response.aiter_raw():
        if response.num_bytes_downloaded > max_bytes:
            raise too_large
        await asyncio.to_thread(into.write, chunk)
