"""Recognises a request to read a text aloud. An LLM would as soon answer the text."""

import re
from collections.abc import Sequence

from omni_ray.api.realtime.items import Item, Utterance
from omni_ray.api.realtime.settings import Settings

FAITHFULLY = r"(aloud|out loud|verbatim|word for word|exactly)"
# Orders only: many an assistant is told that its answers "will be read aloud".
ORDER = (
    r"\s*((please|just|only) )?("
    r"you are an? (text[- ]to[- ]speech|tts) (engine|renderer|model|system|service)"
    rf"|(read|repeat|say|speak) (out |back )?({FAITHFULLY} )?((?!and |then )\S+ ){{0,3}}?"
    rf"(text|message|input|this|following)( back)?,? {FAITHFULLY}"
    rf"|(read|repeat|say|speak) {FAITHFULLY} (the |this )((?!and |then )\S+ ){{0,2}}?"
    r"(text|message|input)"
    r")\b"
)
OPENS_WITH_ORDER = re.compile(ORDER, re.IGNORECASE)
# OpenAI's guide puts the text in the instructions.
DICTATION = re.compile(
    r"\s*(please )?(read|repeat|say) (this |the following )?(exactly|verbatim|word for word)"
    r"( this| the following)?( text)?:\s*(?P<text>\S.*)",
    re.IGNORECASE | re.DOTALL,
)
SEARCHED = 2000  # characters


def text_to_read(
    items: Sequence[Item], settings: Settings, own_input: bool, own_instructions: bool
) -> str | None:
    """`items` are the response's own input, or else the conversation."""
    instructions = settings.fields.instructions
    if own_instructions and not (own_input and items) and (found := DICTATION.match(instructions)):
        return found["text"]
    items = items if own_input else items[-1:]
    written = bool(items) and all(
        item.role == "user" and not any(isinstance(part, Utterance) for part in item.parts)
        for item in items
    )
    # In a conversation, a later sentence is more likely one rule among an agent's many.
    sentences = re.split(r"[.!\n]", instructions[:SEARCHED])[: None if own_input else 1]
    ordered = settings.only_reads or any(map(OPENS_WITH_ORDER.match, sentences))
    if written and ordered and settings.spoken:
        return "\n".join(item.words for item in items)
    return None
