"""The Realtime API's client events. `EVENTS` gives OpenAI's name for each class."""

import binascii
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from omni_ray.api.schemas import Fields, Short


def _from_base64(value: Any) -> bytes:
    try:
        return binascii.a2b_base64(value, strict_mode=True)
    except (TypeError, ValueError):
        raise ValueError("it is not valid base64") from None


Base64 = Annotated[bytes, BeforeValidator(_from_base64)]


class Content(Fields):
    type: Literal[
        "input_text", "input_audio", "input_image", "output_text", "output_audio", "text", "audio"
    ]
    text: str | None = None
    audio: Base64 = b""
    transcript: str | None = None
    image_url: str = ""
    _frames: Any = None  # the image, once it has been read


class ClientItem(Fields):
    type: Literal["message", "function_call", "function_call_output", "item_reference"] = "message"
    id: Short = ""
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: list[Content] = []
    name: Short = ""
    call_id: Short = ""
    arguments: str = "{}"
    output: str = ""


class ResponseFields(Fields):
    """The `response` of `response.create`. Its extra fields override the session's."""

    model_config = ConfigDict(extra="allow")

    conversation: Literal["auto", "none"] = "auto"
    input: list[ClientItem] | None = Field(default=None, max_length=1000)
    metadata: dict[Short, Short] | None = Field(default=None, max_length=16)


class ClientEvent(Fields):
    event_id: Short | None = None


class Update(ClientEvent):
    session: dict[str, Any]


class Append(ClientEvent):
    audio: Base64


class Commit(ClientEvent):
    """Ends the user's turn by hand."""


class Clear(ClientEvent):
    """Discards the audio that is not yet committed."""


class CreateItem(ClientEvent):
    item: ClientItem
    previous_item_id: Short | None = None


class Retrieve(ClientEvent):
    item_id: Short


class Delete(ClientEvent):
    item_id: Short


class Truncate(ClientEvent):
    item_id: Short
    content_index: Literal[0] = 0
    audio_end_ms: float = Field(ge=0, le=1e12)


class CreateResponse(ClientEvent):
    response: ResponseFields = ResponseFields()


class Cancel(ClientEvent):
    response_id: Short | None = None


class ClearOutput(ClientEvent):
    """Discards the audio that the server has yet to play. Only a WebRTC call has any."""


EVENTS: dict[str, type[ClientEvent]] = {
    "session.update": Update,
    "input_audio_buffer.append": Append,
    "input_audio_buffer.commit": Commit,
    "input_audio_buffer.clear": Clear,
    "conversation.item.create": CreateItem,
    "conversation.item.retrieve": Retrieve,
    "conversation.item.delete": Delete,
    "conversation.item.truncate": Truncate,
    "response.create": CreateResponse,
    "response.cancel": Cancel,
}
