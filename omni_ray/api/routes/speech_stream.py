"""The WebSocket that speaks text as it arrives: /v1/audio/speech/stream."""

from fastapi import APIRouter, WebSocket

from omni_ray.api.context import RequestContext
from omni_ray.api.sockets import WebSocketTransport
from omni_ray.api.speech_stream.connection import SpeechConnection

router = APIRouter()


@router.websocket("/v1/audio/speech/stream")
async def stream_speech(socket: WebSocket) -> None:
    context = RequestContext.of(socket)
    context.service.pipeline.spec("speak")  # a server that cannot speak refuses the handshake
    # A browser offers its key beside this subprotocol, and hangs up unless one is selected.
    await socket.accept("realtime" if "realtime" in socket.scope.get("subprotocols", ()) else None)
    await SpeechConnection(WebSocketTransport(socket), context).serve()
