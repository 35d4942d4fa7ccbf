"""Translates a chat completion's body into the internal chat request."""

from omni_ray.api.inputs.attachments import Attachment
from omni_ray.api.inputs.chat_request import (
    InputMessage,
    InternalChatRequest,
    Piece,
    ToolChoice,
    VoiceRequest,
    generation_of,
    schema_format,
)
from omni_ray.api.schemas.chat import (
    AllowedToolChoice,
    ChatCompletionContentPart,
    ChatCompletionMessageParam,
    ChatRequest,
    ResponseFormat,
)
from omni_ray.api.signing import Signer
from omni_ray.errors import InvalidRequest
from omni_ray.messages import JsonFormat, MediaKind

KINDS: dict[str, MediaKind] = {
    "input_audio": "audio",
    "audio_url": "audio",
    "image_url": "image",
    "video_url": "video",
}


def from_completion(body: ChatRequest, signer: Signer) -> InternalChatRequest:
    """`signer` opens the ids of earlier spoken replies."""
    if body.top_logprobs and not body.logprobs:
        raise InvalidRequest("top_logprobs needs `logprobs: true`", "top_logprobs")
    body = _with_thinker_sampling(body)
    messages = [
        _message(message, f"messages[{n}]", signer, body.hears_video)
        for n, message in enumerate(body.messages)
    ]
    choice, allowed = _tool_choice(body.tool_choice)
    return InternalChatRequest(
        model=body.model,
        messages=messages,
        tools=body.tools,
        tool_choice=choice,
        allowed_tools=allowed,
        parallel_tool_calls=body.parallel_tool_calls,
        json_format=_json_format(body.response_format),
        **generation_of(body),
        max_tokens=body.max_completion_tokens or body.max_tokens,
        stop=body.stop,
        logprobs=body.top_logprobs if body.logprobs else None,
        n=body.n,
        voice=_voice(body) if "audio" in body.modalities else None,
        service_tier=body.service_tier,
        picture_settings=_picture_settings(body),
    )


def _with_thinker_sampling(body: ChatRequest) -> ChatRequest:
    """The first entry of `sampling_params_list` fills in what the top level leaves out."""
    given = {
        name: value
        for first in body.sampling_params_list
        for name, value in first
        if value is not None
    }
    return body.model_copy(
        update={k: v for k, v in given.items() if k not in body.model_fields_set}
    )


def _picture_settings(body: ChatRequest) -> list[str]:
    processor = (f"mm_processor_kwargs.{key}" for key in body.mm_processor_kwargs.model_extra or ())
    return [*processor, *(f"media_io_kwargs.{kind}" for kind in body.media_io_kwargs)]


def _voice(body: ChatRequest) -> VoiceRequest:
    names = {"audio.voice": body.audio.voice, "voice": body.voice, "speaker": body.speaker}
    param = next((param for param, name in names.items() if name), "audio.voice")
    return VoiceRequest(names[param], param, body, body.instructions.strip())


def _tool_choice(given: ToolChoice | AllowedToolChoice) -> tuple[ToolChoice, set[str] | None]:
    if not isinstance(given, AllowedToolChoice):
        return given, None
    return given.allowed_tools.mode, {tool.function.name for tool in given.allowed_tools.tools}


def _json_format(asked: ResponseFormat) -> JsonFormat | None:
    if asked.type != "json_schema":
        return {} if asked.type == "json_object" else None
    if not asked.json_schema:
        problem = "a response_format of type json_schema needs its `json_schema`"
        raise InvalidRequest(problem, "response_format.json_schema")
    return schema_format(asked.json_schema)


def _message(
    message: ChatCompletionMessageParam, param: str, signer: Signer, hears_video: bool
) -> InputMessage:
    parts = enumerate(message.content or ())
    pieces = [_piece(part, f"{param}.content[{n}]", hears_video) for n, part in parts]
    if message.refusal:
        pieces.append(message.refusal)
    if (earlier := message.audio) and not any(pieces):
        if earlier.transcript is not None:
            pieces = [earlier.transcript]
        else:
            pieces = [signer.open("audio", earlier.id, f"{param}.audio.id")]
    if message.content is None and not (pieces or message.tool_calls):
        raise InvalidRequest(f"{param} has no content", f"{param}.content")
    return InputMessage(
        message.role, pieces, message.name, message.tool_calls, message.tool_call_id
    )


def _piece(part: ChatCompletionContentPart, param: str, hears_video: bool) -> Piece:
    if part.type not in ("text", "refusal", *KINDS):
        problem = f"{param} is of type '{part.type}'; known are text, {', '.join(KINDS)}"
        raise InvalidRequest(problem, f"{param}.type")
    if (value := dict(part)[part.type]) is None:
        raise InvalidRequest(f"{param} lacks its `{part.type}`", f"{param}.{part.type}")
    if isinstance(value, str):
        return value
    kind = KINDS[part.type]
    return Attachment(kind, value, f"{param}.{part.type}", hears_video and kind == "video")
