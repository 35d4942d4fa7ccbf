"""An item that the client wrote, checked and made into one of ours."""

from collections.abc import Sequence

from omni_ray.api.inputs.body import check_length
from omni_ray.api.inputs.conversation import new_call_id, require_tools
from omni_ray.api.realtime.conversation.items import Item, Part, Picture, Role, Speech, Utterance
from omni_ray.api.realtime.jobs import Hear, Run
from omni_ray.api.realtime.settings import Settings
from omni_ray.api.realtime.wire import new_id, within
from omni_ray.api.schemas.events import Content, GivenItem
from omni_ray.api.service import Service
from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.raw import RATES, bytes_a_second, pack, unpack
from omni_ray.media.resample import resampled
from omni_ray.media.vad import SAMPLE_RATE


def item_of(
    given: GivenItem, earlier: Sequence[Item], settings: Settings, service: Service
) -> Item:
    limits = service.args.limits
    item = Item("user", [], given.id or new_id("item"))
    if given.type == "item_reference":
        raise InvalidRequest("only a response's `input` can refer to an item", "type")
    if given.type == "message":
        if not given.role:
            raise InvalidRequest("a message needs a role", "role")
        item.role = "system" if given.role == "developer" else given.role
        with within("content"):
            check_audio([given], settings, service)
        for number, content in enumerate(given.content):
            with within(f"content[{number}]"):
                item.parts.append(_part(content, item.role, settings, service))
    else:
        require_tools(service.pipeline.spec("chat", "type"), "type")
        item.role, item.name, item.call_id = given.type, given.name, given.call_id or new_call_id()
        calls = {other.call_id for other in earlier if other.role == "function_call"}
        if given.type == "function_call_output" and given.call_id not in calls:
            raise InvalidRequest(f"no function call has the id '{given.call_id}'", "call_id")
        if given.type == "function_call" and not given.name:
            raise InvalidRequest("a function call needs a name", "name")
        item.parts = [Part(given.arguments if given.type == "function_call" else given.output)]
    check_length(item.characters, limits.text_characters, "content")
    return item


def check_audio(given: Sequence[GivenItem], settings: Settings, service: Service) -> None:
    limits = service.args.limits
    clips = [content.audio for item in given for content in item.content if content.audio]
    seconds = sum(map(len, clips)) / bytes_a_second(settings.input.format.type)
    if seconds > limits.buffer_seconds or len(clips) > limits.media_parts:
        most = f"{limits.buffer_seconds:g} s, in {limits.media_parts} parts"
        raise TooLarge(f"an event's audio is limited to {most}")


def utterance_of(clip: bytes, settings: Settings) -> Utterance:
    return Utterance(clip=clip, audio_input=Run(Hear(clip, settings.audio_input)))


def _part(content: Content, role: Role, settings: Settings, service: Service) -> Part:
    if content.type.endswith("text"):
        if content.text is None:
            raise InvalidRequest("a text part needs its `text`", "text")
        return Part(content.text)
    if content.type == "input_image":
        if content._frames is None:
            raise InvalidRequest("only a duplex session takes images", "type")
        return Picture(frames=content._frames)
    if role == "system":
        raise InvalidRequest("a system message can hold only text", "type")
    if role == "assistant":
        if content.transcript is None:
            raise InvalidRequest("an assistant's audio needs its `transcript`", "transcript")
        return Speech(content.transcript, whole=True)
    form = settings.input.format.type
    clip = pack(resampled(unpack(content.audio, form), RATES[form], SAMPLE_RATE))
    if content.transcript or (content.transcript is not None and not clip):
        return Utterance(content.transcript, clip)
    if not clip:
        raise InvalidRequest("an audio part needs its `audio` or its `transcript`", "audio")
    service.pipeline.spec("transcribe", "audio")
    return utterance_of(clip, settings)
