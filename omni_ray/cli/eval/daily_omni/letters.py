"""Finds the letter that a model chose in its reply. One that hedges has chosen none."""

import re
from collections.abc import Iterable

# A letter that is set off, as in (B), **B** or "B", becomes a label: `B.`
SET_OFF = re.compile(r"(?<![A-Za-z])([A-Z])[)\]}）】*_`\"”:：]+\.?")
MARKUP = re.compile(r"\\[a-z]+|[*_`$\"“”{}()\[\]（）【】]|</?answer>")
ARTICLE = r"A (?!(?:is|and|or|because|since|as|seems|would)\b)[A-Za-z0-9']"
STATES_THE_ANSWER = r"(?i:(?:answer|choice|option|答案) ?(?:is|would be|是|为|[:：])[\s:：]*)"
JOINER = r"\.? ?(?:,|/|&|、|or\b|and\b|或|和) ?"


def chosen_letter(reply: str, letters: Iterable[str]) -> str | None:
    """The reply's one choice among `letters`, which are capitals."""
    letters, text = "".join(letters), _plain(reply)
    if bare := re.fullmatch(rf"([{letters}{letters.lower()}]) ?[.。]?", text):
        return bare[1].upper()
    letter = rf"(?<![A-Za-z0-9'’-])(?!{ARTICLE})[{letters}](?![A-Za-z0-9'’-])"
    one_letter = rf"({letter})(?!{JOINER}{letter})"
    if stated := re.findall(rf"{STATES_THE_ANSWER}(?i:option |choice )?{one_letter}", text):
        return str(stated[-1])  # a model that changes its mind means the last
    if small := re.search(rf"{STATES_THE_ANSWER}([{letters.lower()}])[.。]?$", text):
        return small[1].upper()  # only at the end, where it cannot be an article
    # "B. The text of that choice", unless it goes on to list the others.
    labels = set(re.findall(rf"^({letter})(?:\.|$)", text, re.MULTILINE))
    if len(labels) == 1 and re.match(rf"{one_letter}[.\n]", text):
        return text[0]
    mentioned = set(re.findall(rf"(?<![Nn]ot )(?<!n't ){letter}", text))
    return str(mentioned.pop()) if len(mentioned) == 1 else None


def _plain(reply: str) -> str:
    """The reply without its reasoning or its markup."""
    # The prompt may have opened the think block, so only its end is sure to be in the reply.
    answer = reply.rpartition("</think>")[2].partition("<think>")[0]
    lines = MARKUP.sub(" ", SET_OFF.sub(r"\1.", answer)).splitlines()
    return "\n".join(" ".join(line.split()) for line in lines).strip()
