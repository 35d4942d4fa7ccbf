"""Types of the flags that several subcommands share."""

import argparse
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def within(kind: type[float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"it must be from {least:g} to {most:g}")
        return value

    return number


def json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise argparse.ArgumentTypeError("it must be a JSON object")
