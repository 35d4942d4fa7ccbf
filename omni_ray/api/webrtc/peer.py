"""The server's end of one WebRTC call."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import av
from aiortc import (
    RTCConfiguration,
    RTCIceServer,
    RTCPeerConnection,
    RTCRtpSender,
    RTCSessionDescription,
)
from aiortc.mediastreams import MediaStreamError

from omni_ray.api.webrtc.audio import SpeakerTrack
from omni_ray.api.webrtc.channel import DataChannelTransport
from omni_ray.api.webrtc.offer import OPUS
from omni_ray.api.webrtc.packets import receive_unbuffered
from omni_ray.api.webrtc.ports import gather_on, has_closed
from omni_ray.config import Args, WebRtcConfig
from omni_ray.errors import ConfigError, InvalidRequest


class Peer:
    def __init__(self, args: Args) -> None:
        self.channel = DataChannelTransport(args.limits.client_seconds)
        self.speaker = SpeakerTrack()
        self.connected, self.ended = asyncio.Event(), asyncio.Event()
        self.has_failed = False  # it ended with no word from the client
        self._config = args.webrtc
        # Given no list at all, aiortc would ask Google's STUN server.
        servers = ice_servers(args.webrtc)
        self._connection = RTCPeerConnection(RTCConfiguration(iceServers=servers))
        self._connection.on("datachannel", self.channel.attach)
        self._connection.on("connectionstatechange", self._on_state)
        self._audio = self._connection.addTransceiver(self.speaker, "sendrecv")
        receive_unbuffered(self._audio.receiver)
        codecs = RTCRtpSender.getCapabilities("audio").codecs
        self._audio.setCodecPreferences([c for c in codecs if c.mimeType.lower() == OPUS])

    async def answer(self, offer: RTCSessionDescription, hosts: Sequence[str]) -> str:
        """Open the call's sockets on these addresses, and return the SDP that announces them."""
        connection = self._connection
        try:
            await connection.setRemoteDescription(offer)
            answer = await connection.createAnswer()
        except Exception as error:  # aiortc has many kinds for SDP that it cannot use
            reason = str(error)[:200] if isinstance(error, ValueError) else "it is incomplete"
            raise InvalidRequest(f"the offer cannot be answered: {reason}", "sdp") from None
        # They are one, unless the offer does not bundle its sections.
        for dtls in {
            self._audio.sender.transport,
            (connection.sctp or self._audio.sender).transport,
        }:
            gather_on(dtls.transport.iceGatherer, hosts, self._config)
        await connection.setLocalDescription(answer)
        return connection.localDescription.sdp

    @property
    def has_microphone(self) -> bool:
        return bool(self._audio.receiver.track)

    async def microphone(self) -> AsyncIterator[av.AudioFrame]:
        """The client's audio, if it sends any, until its track ends."""
        with suppress(MediaStreamError):
            while track := self._audio.receiver.track:
                if isinstance(frame := await track.recv(), av.AudioFrame):
                    yield frame

    async def close(self) -> None:
        await self._connection.close()

    def _on_state(self) -> None:
        if (state := self._connection.connectionState) == "connected":
            self.connected.set()
        elif state in ("failed", "closed"):
            # When its checks go unanswered, ICE closes by itself, and DTLS follows as if asked to.
            self.has_failed |= state == "failed" or has_closed(
                self._audio.sender.transport.transport
            )
            self.ended.set()


def ice_servers(config: WebRtcConfig) -> list[RTCIceServer]:
    """The config's servers, with their passwords from the environment."""
    servers = []
    for server in config.ice_servers:
        variable = server.credential_env
        credential = os.environ.get(variable, "").strip() if variable else None
        if credential == "":
            raise ConfigError(
                "args.webrtc.ice_servers: the variable in `credential_env` is not set"
            )
        servers.append(RTCIceServer(server.url, server.username, credential))
    return servers
