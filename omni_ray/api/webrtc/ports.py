"""Binds a call's UDP sockets. That takes private parts of aiortc and aioice.

Left alone, aioice takes a random port on every interface but loopback, and announces just that.
"""

import asyncio
import errno
import ipaddress
import random
import socket
from collections.abc import Sequence
from contextlib import suppress

import psutil
from aioice import Candidate, Connection, ice, stun
from aioice.candidate import candidate_foundation, candidate_priority
from aiortc import RTCIceGatherer, RTCIceTransport

from omni_ray.config import WebRtcConfig
from omni_ray.errors import Overloaded, StageUnavailable

STUN_SECONDS = 3


def bind_addresses(config: WebRtcConfig, reached: str | None) -> list[str]:
    """The config's host, or the one at which the request came in, or else every interface's."""
    every = ice.get_host_addresses(use_ipv4=True, use_ipv6=True)  # but loopback
    if config.host:
        return every if config.host.is_unspecified else [str(config.host)]
    own = [each.address for interface in psutil.net_if_addrs().values() for each in interface]
    if reached and (plain := reached.removeprefix("::ffff:")) in own:
        return [plain]
    return every  # the request's proxy is on another node


def gather_on(gatherer: RTCIceGatherer, hosts: Sequence[str], config: WebRtcConfig) -> None:
    """Have a gatherer use these addresses, and the config's ports."""
    connection = gatherer._connection
    relayed_candidates = connection.get_component_candidates

    async def candidates(component: int, addresses: list[str]) -> list[Candidate]:
        found = []
        for host in hosts:
            protocol = await _listen(connection, component, host, config)
            found.append(protocol.local_candidate)
            if connection.stun_server and ipaddress.ip_address(host).version == 4:
                with suppress(OSError, stun.TransactionError):  # the others may still work
                    async with asyncio.timeout(STUN_SECONDS):
                        reflexive = ice.server_reflexive_candidate(protocol, connection.stun_server)
                        found.append((await reflexive)[0])
        return found + await relayed_candidates(component, addresses=[])

    vars(connection)["get_component_candidates"] = candidates


def has_closed(transport: RTCIceTransport) -> bool:
    """Whether its sockets have been closed, which its public state tells only later."""
    return transport._connection._closing


async def _listen(
    connection: Connection, component: int, host: str, config: WebRtcConfig
) -> ice.StunProtocol:
    bound = _bind(host, config.ports)
    _, protocol = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: ice.StunProtocol(connection), sock=bound
    )
    connection._protocols.append(protocol)  # which it closes
    announced = config.announced_host
    if not announced or announced.version != ipaddress.ip_address(host).version:
        announced = ipaddress.ip_address(host)
    protocol.local_candidate = Candidate(
        foundation=candidate_foundation("host", "udp", host),
        component=component,
        transport="udp",
        priority=candidate_priority(component, "host"),
        host=str(announced),
        port=bound.getsockname()[1],
        type="host",
    )
    return protocol


def _bind(host: str, ports: tuple[int, int] | None) -> socket.socket:
    first, last = ports or (0, 0)
    start = random.randint(first, last)  # the last call's port may still get its packets
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    for port in (*range(start, last + 1), *range(first, start)):
        try:
            bound.bind((host, port))
            return bound
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                bound.close()
                problem = "the server cannot open a UDP port, so check `webrtc` in its config"
                raise StageUnavailable(f"{problem}: {error.strerror}") from None
    bound.close()
    raise Overloaded("every UDP port in `webrtc.ports` has a call; try again soon")
