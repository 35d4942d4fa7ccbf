"""Decides whether a response reads a text aloud. An LLM might answer the text instead."""

import re
from collections.abc import Sequence

from omni_ray.api.realtime.conversation.items import Item
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.errors import InvalidRequest

# For clients that cannot set `read_aloud`. Each is a whole sentence, since one that only begins
# like these may be one rule of an agent: "Repeat the message verbatim if the caller asks".
KNOWN_ORDERS = (
    "you are a text-to-speech (engine|renderer)",  # Pipecat, Open WebUI
    "read the user's message aloud exactly as written"  # Pipecat
    "(, word for word, in the language it is written in)?",
    "read the supplied text aloud faithfully in its original language",  # Open WebUI
    "read the user text aloud verbatim",  # OpenAI Agents
    "read the text aloud",
    "repeat the message verbatim",
)
ORDER = re.compile(f"(please )?({'|'.join(KNOWN_ORDERS)}):?")
# OpenAI's guide puts the text in the instructions.
DICTATION = re.compile(
    r"\s*(please )?(read|repeat|say) (this |the following )?(exactly|verbatim|word for word)"
    r"( this| the following)?( text)?:\s*(?P<text>\S.*)",
    re.IGNORECASE | re.DOTALL,
)
SEARCHED = 2000  # characters


def text_to_read(
    items: Sequence[Item], own_input: bool, settings: SessionSettings, session: SessionSettings
) -> str | None:
    """The text to speak verbatim, if any. `items` are the response's input, or the conversation."""
    asked, instructions = settings.fields.read_aloud, settings.fields.instructions
    if asked is False:
        if settings.tts_only:
            raise InvalidRequest(f"'{settings.fields.model}' can only read aloud", "read_aloud")
        return None
    if asked and not settings.spoken:
        raise InvalidRequest("reading aloud needs the audio modality", "read_aloud")
    added = instructions.removeprefix(session.fields.instructions)  # LiveKit sends both
    if not (own_input and items) and (found := DICTATION.match(added)):
        return found["text"]
    items = items if own_input else items[-1:]
    roles = ("user", "assistant") if asked else ("user",)
    if items and all(item.role in roles and not item.audio_parts for item in items):
        if settings.spoken and (settings.tts_only or _has_order(instructions, own_input)):
            return "\n".join(item.current_text for item in items)
    elif asked:
        problem = "reading aloud needs a text message, in `input` or as the last item"
        raise InvalidRequest(problem, "read_aloud")
    return None


def _has_order(instructions: str, own_input: bool) -> bool:
    plain = instructions[:SEARCHED].strip().lower().replace("’", "'")
    # In a conversation, a later sentence is more likely one rule among an agent's many.
    sentences = re.split(r"[.!\n]", plain)[: None if own_input else 1]
    return any(ORDER.fullmatch(" ".join(sentence.split())) for sentence in sentences)
