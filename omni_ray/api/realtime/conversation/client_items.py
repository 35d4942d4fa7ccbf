"""Validates the items that a client sends, and converts them to `Item`."""

from collections.abc import Sequence

from omni_ray.api.inputs.body import check_length
from omni_ray.api.inputs.conversation import require_tools
from omni_ray.api.realtime.conversation import items
from omni_ray.api.realtime.conversation.items import InputAudioPart, Item, ItemPart, Role
from omni_ray.api.realtime.input.context import SpeechContext
from omni_ray.api.realtime.jobs import TranscribeRequest, TranscriptionJob
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import new_id, param_prefix
from omni_ray.api.schemas.chat import new_call_id
from omni_ray.api.schemas.events import ClientItem, Content
from omni_ray.api.service import Service
from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.raw import RATES, bytes_a_second, pack, unpack
from omni_ray.media.resample import resampled
from omni_ray.media.vad import SAMPLE_RATE


def parse_item(
    fields: ClientItem, earlier: Sequence[Item], settings: SessionSettings, service: Service
) -> Item:
    """Convert one item. A function's output must answer a call among the `earlier` items."""
    item = Item("user", [], fields.id or new_id("item"))
    if fields.type == "item_reference":
        raise InvalidRequest("only a response's `input` can refer to an item", "type")
    if fields.type == "message":
        if not fields.role:
            raise InvalidRequest("a message needs a role", "role")
        item.role = "system" if fields.role == "developer" else fields.role
        with param_prefix("content"):
            check_audio([fields], settings, service)
        for number, content in enumerate(fields.content):
            with param_prefix(f"content[{number}]"):
                item.parts.append(_part(content, item.role, settings, service))
    else:
        require_tools(settings.llm or service.pipeline.spec("chat", "type"), "type")
        item.role, item.name = fields.type, fields.name
        item.call_id = fields.call_id or new_call_id()
        calls = {other.call_id for other in earlier if other.role == "function_call"}
        if fields.type == "function_call_output" and fields.call_id not in calls:
            raise InvalidRequest(f"no function call has the id '{fields.call_id}'", "call_id")
        if fields.type == "function_call" and not fields.name:
            raise InvalidRequest("a function call needs a name", "name")
        text = fields.arguments if fields.type == "function_call" else fields.output
        item.parts = [ItemPart(text)]
    check_length(item.characters, service.args.limits.text_characters, "content")
    return item


def parse_input(entries: list[ClientItem], state: SessionState) -> tuple[list[Item], list[Item]]:
    """A response's `input`: all its items, and those of them that are not references."""
    parsed, new_items = list[Item](), list[Item]()
    with param_prefix("input"):
        check_audio(entries, state.settings, state.service)
    for number, entry in enumerate(entries):
        with param_prefix(f"input[{number}]"):
            if entry.type == "item_reference":
                parsed.append(state.history.find(entry.id, "item_not_found", "id"))
            else:
                new_items.append(parse_item(entry, parsed, state.settings, state.service))
                parsed.append(new_items[-1])
    size = sum(item.characters for item in parsed)
    check_length(size, state.service.args.limits.text_characters, "input")
    return parsed, new_items


def audio_seconds(entries: Sequence[ClientItem], settings: SessionSettings) -> float:
    size = sum(len(content.audio) for item in entries for content in item.content)
    return size / bytes_a_second(settings.input.format.type)


def check_audio(entries: Sequence[ClientItem], settings: SessionSettings, service: Service) -> None:
    limits = service.args.limits
    clips = [content.audio for item in entries for content in item.content if content.audio]
    if audio_seconds(entries, settings) > limits.buffer_seconds or len(clips) > limits.media_parts:
        most = f"{limits.buffer_seconds:g} s, in {limits.media_parts} parts"
        raise TooLarge(f"an event's audio is limited to {most}")


def start_transcribing(
    clip: bytes, settings: SessionSettings, context: SpeechContext | None = None
) -> InputAudioPart:
    """A part whose job transcribes the clip. With a `context`, it is the call's next turn."""
    turn = (context or SpeechContext()).for_turn(settings, clip)
    job = TranscriptionJob(TranscribeRequest(clip, settings.transcribe_options, settings.asr, turn))
    return InputAudioPart(clip=clip, transcription=job)


def _part(content: Content, role: Role, settings: SessionSettings, service: Service) -> ItemPart:
    if content.type.endswith("text"):
        if content.text is None:
            raise InvalidRequest("a text part needs its `text`", "text")
        return ItemPart(content.text)
    if content.type == "input_image":
        if content._frames is None:
            raise InvalidRequest("only a duplex session takes images", "type")
        return items.ImagePart(frames=content._frames)
    if role == "system":
        raise InvalidRequest("a system message can hold only text", "type")
    if role == "assistant":
        if content.transcript is None:
            raise InvalidRequest("an assistant's audio needs its `transcript`", "transcript")
        return items.OutputAudioPart(content.transcript, complete=True)
    form = settings.input.format.type
    clip = pack(resampled(unpack(content.audio, form), RATES[form], SAMPLE_RATE))
    if content.transcript or (content.transcript is not None and not clip):
        return InputAudioPart(content.transcript, clip)
    if not clip:
        raise InvalidRequest("an audio part needs its `audio` or its `transcript`", "audio")
    service.pipeline.spec("transcribe", "audio")
    return start_transcribing(clip, settings)
