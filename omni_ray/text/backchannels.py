"""Sorts what a listener says during an answer: a noise, a backchannel, or a bid for the floor."""

import re
from typing import Literal

Kind = Literal["noise", "backchannel", "command", "words"]
COMMANDS = {"stop", "wait", "no", "hold"}
BACKCHANNELS = {"uh", "huh", "yeah", "mm", "hmm", "okay", "yes"}


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def kind_of(text: str) -> Kind:
    words = words_of(text)
    if not words:
        return "noise"
    if COMMANDS.intersection(words):
        return "command"
    return "backchannel" if BACKCHANNELS.issuperset(words) else "words"
