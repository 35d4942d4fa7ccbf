"""Speaks a text that may be past the server's limit, in parts that are joined here."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, cast

import numpy as np

from omni_ray.archive.files import pieces
from omni_ray.cli.client import Client, Oversized
from omni_ray.payload import Array
from omni_ray.text import pauses

# Where to cut, the best first, and the silence that a reader leaves there.
BREAKS = (
    (re.compile(r"\n[ \t]*\n\s*"), pauses.PARAGRAPH),
    (re.compile(r"(?<=[.!?])\s+|(?<=[。！？])"), pauses.SENTENCE),
    (re.compile(r"\s+"), pauses.NO_PAUSE),
)


class Halves(NamedTuple):
    first: str
    pause: pauses.ReadingPause
    second: str


def speak_any_length(
    client: Client, text: str, format_name: str, fields: Mapping[str, Any]
) -> IO[bytes]:
    """The audio, in a temporary file."""
    try:
        return client.speech(text, format_name, **fields)
    except Oversized as refusal:
        from omni_ray.media.encode import SAMPLE_RATE, AudioWriter, FormatName

        with ExitStack() as on_failure:
            file = on_failure.enter_context(TemporaryFile())
            writer = AudioWriter(file, cast(FormatName, format_name))
            for samples in _in_halves(client, text, fields, SAMPLE_RATE, refusal):
                writer.write(samples, SAMPLE_RATE)
            writer.finish()
            on_failure.pop_all()
        return file


def halves(text: str) -> Halves | None:
    """Cut at the best kind of break in the text's middle half, or failing that at its middle."""
    if len(text := text.strip()) < 2:
        return None
    middle, quarter = len(text) // 2, len(text) // 4
    for pattern, pause in BREAKS:
        if found := list(pattern.finditer(text, max(quarter, 1), len(text) - max(quarter, 1))):
            cut = min(found, key=lambda match: abs(match.start() - middle))
            return Halves(text[: cut.start()].strip(), pause, text[cut.end() :].strip())
    return Halves(text[:middle].strip(), pauses.NO_PAUSE, text[middle:].strip())


def _in_halves(
    client: Client, text: str, fields: Mapping[str, Any], rate: int, refusal: Oversized
) -> Iterator[Array]:
    if refusal.param not in (None, "input") or not (parts := halves(text)):
        raise refusal

    def spoken(part: str) -> Iterator[Array]:
        try:
            with client.speech(part, "pcm", **fields) as pcm:
                for data in pieces(pcm):
                    yield np.frombuffer(data, "<i2") / np.float32(32767)
        except Oversized as again:
            yield from _in_halves(client, part, fields, rate, again)

    yield from spoken(parts.first)
    yield np.zeros(round(parts.pause.seconds / fields.get("speed", 1) * rate), np.float32)
    yield from spoken(parts.second)
