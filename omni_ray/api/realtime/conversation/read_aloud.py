"""Recognises a request to read a text aloud. An LLM might answer the text instead."""

import re
from collections.abc import Sequence

from omni_ray.api.realtime.conversation.items import Item
from omni_ray.api.realtime.settings import SessionSettings

VERB = r"(read|repeat|say|speak)( out| back)?"
OBJECT = r"(\S+ ){0,3}?(text|message|input|words|this|it|following)( back)?"
FAITHFULLY = r"(aloud|out loud|verbatim|word for word|exactly)"
# Commands only: many an assistant is told that its answers "will be read aloud".
READ_COMMAND = re.compile(
    r"\s*((please|just|only) )?("
    r"you are an? (text[- ]to[- ]speech|tts) (engine|renderer|model|system|service)(\s*$|,| that )"
    rf"|{VERB} {OBJECT},? {FAITHFULLY}\b"
    rf"|{VERB} {FAITHFULLY}(\s*$| (the|this) (\S+ ){{0,2}}?(text|message|input|words)\b)"
    rf"|convert {OBJECT} (in)?to speech"
    r")",
    re.IGNORECASE,
)
MORE_TO_DO = re.compile(r"\b(and|then|when|if|before|after|what)\b|:\s*\S", re.IGNORECASE)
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
    instructions = settings.fields.instructions
    added = instructions.removeprefix(session.fields.instructions)  # LiveKit sends both
    if not (own_input and items) and (found := DICTATION.match(added)):
        return found["text"]
    items = items if own_input else items[-1:]
    typed = bool(items) and all(item.role == "user" and not item.audio_parts for item in items)
    # In a conversation, a later sentence is more likely one rule among an agent's many.
    sentences = re.split(r"[.!\n]", instructions[:SEARCHED])[: None if own_input else 1]
    commands = (s for s in sentences if READ_COMMAND.match(s) and not MORE_TO_DO.search(s))
    if typed and settings.spoken and (settings.tts_only or any(commands)):
        return "\n".join(item.current_text for item in items)
    return None
