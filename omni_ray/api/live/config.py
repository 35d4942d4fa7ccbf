"""Translates `session.start` into a Realtime session's settings and first items."""

from typing import Any

from omni_ray.api.live.delegation import DELEGATE_TOOL, DelegationMode
from omni_ray.api.realtime.conversation.notes import earlier_conversation
from omni_ray.api.realtime.settings import INSTRUCTIONS
from omni_ray.api.schemas.events import ClientItem, Content
from omni_ray.api.schemas.live import LiveAudioFormat, LiveSessionConfig, LiveSessionUpdate
from omni_ray.errors import InvalidRequest
from omni_ray.media.raw import RATES

PCM_RATES = (16_000, 24_000)
# Live has these beside OpenAI's usual voices. Unless it is served, each means the default.
LIVE_VOICES = (
    *("beacon", "bossa", "cinder", "delta", "gleam", "meridian", "quartz"),
    *("ripple", "shida", "stone", "tempo", "vesper", "willow"),
)


def rate_of(form: LiveAudioFormat) -> int:
    allowed = PCM_RATES if form.type == "audio/pcm" else (RATES[form.type],)
    if form.rate not in (None, *allowed):
        rates = " or ".join(map(str, allowed))
        raise InvalidRequest(f"{form.type} is at {rates} Hz", "audio.format.rate")
    return form.rate or RATES[form.type]


def check_delegation(config: LiveSessionUpdate) -> None:
    if config.delegation.type != "client":
        raise InvalidRequest("this server has only `client` delegation", "delegation.type")
    if config.triggers:
        raise InvalidRequest("this server has no Decisions backend to trigger", "triggers")


def realtime_settings(
    config: LiveSessionConfig, duplex: bool, mode: DelegationMode
) -> dict[str, Any]:
    """The fields of a `session.update` that has the same effect."""
    check_delegation(config)
    if config.store:
        raise InvalidRequest("this server stores no sessions", "store")
    if duplex and config.speech_eagerness != "medium":
        raise InvalidRequest("a duplex model keeps its own pace", "speech_eagerness")
    # In duplex, it only finds the user's turns for their transcripts.
    detection = {
        "type": "server_vad" if duplex else "semantic_vad",
        "eagerness": config.speech_eagerness,
        "create_response": mode != "always",
    }
    return {
        "model": config.model or None,
        "instructions": _instructions(config, duplex),
        "audio": {
            "input": {"turn_detection": detection},
            "output": {"voice": config.audio.output.voice or None},
        },
        "tools": [DELEGATE_TOOL] if mode == "auto" else [],
        "parallel_tool_calls": False,
    }


def first_items(config: LiveSessionConfig, duplex: bool) -> list[ClientItem]:
    """The history. Whatever is not here is in the instructions."""
    spoken = [] if duplex else [each for each in config.input if each.role != "developer"]
    return [
        ClientItem(role=each.role, content=[Content(type="text", text=each.text)])
        for each in spoken
    ]


def _instructions(config: LiveSessionConfig, duplex: bool) -> str:
    parts = [config.instructions.strip() or ("" if duplex else INSTRUCTIONS)]
    parts += [each.text for each in config.input if each.role == "developer"]
    if duplex:
        spoken = ((each.role, each.text) for each in config.input if each.role != "developer")
        parts.append(earlier_conversation(spoken))
    return "\n".join(filter(None, parts))
