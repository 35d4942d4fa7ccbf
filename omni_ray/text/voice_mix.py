"""Parses and spells a mix of voices: `af_bella+af_sky`, or `af_bella(2)+af_sky(1)` with weights."""

import math
import re
from collections.abc import Sequence

from omni_ray.errors import InvalidRequest

Mix = Sequence[tuple[str, float]]  # each voice's name and weight
MOST_PARTS = 16
LONGEST = 1000  # characters
PART = re.compile(r"([^()]+)(?:\(([^()]*)\))?")


def is_mix(name: str) -> bool:
    """Whether a name is written as a mix, however badly."""
    return any(sign in name for sign in "+()")


def parse_mix(name: str, param: str = "voice") -> list[tuple[str, float]]:
    """Each voice with its weight. The weights sum to 1, and a plain name is a mix of one."""
    parts = mix_parts(name, param)
    total = sum(weight for _, weight in parts)
    return [(voice, weight / total) for voice, weight in parts]


def mix_parts(name: str, param: str = "voice") -> list[tuple[str, float]]:
    """Each voice with its weight as it is written, or 1."""
    if len(name) > LONGEST or name.count("+") >= MOST_PARTS:
        problem = f"a mix has at most {MOST_PARTS} voices and {LONGEST} characters"
        raise InvalidRequest(problem, param)
    parts = []
    for text in name.split("+"):
        if not (match := PART.fullmatch(text.strip())):
            problem = f"'{name}' is not a mix of voices; write one as a+b, or as a(2)+b(1)"
            raise InvalidRequest(problem, param)
        voice = match[1].strip()
        parts.append((voice, 1.0 if match[2] is None else _weight(match[2], voice, param)))
    return parts


def spell_mix(parts: Mix) -> str:
    """The name that `mix_parts` reads as these parts."""
    if len(parts) == 1:
        return parts[0][0]
    return "+".join(voice if weight == 1 else f"{voice}({weight:.15g})" for voice, weight in parts)


def _weight(text: str, voice: str, param: str) -> float:
    try:
        weight = float(text)
    except ValueError:
        weight = math.nan
    if not 0 < weight <= 1e6:
        problem = f"the weight of '{voice}' must be a number above 0, up to a million, not '{text}'"
        raise InvalidRequest(problem, param)
    return weight
