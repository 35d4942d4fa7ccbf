"""Reads Daily-Omni: qa.json, and Videos/ID/ with ID_video.mp4 and ID_audio.wav."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase

from pydantic import BaseModel, ConfigDict, Field

from omni_ray.cli.eval.daily_omni.media import Media
from omni_ray.cli.eval.lists import Line, find_lists, read_lists, read_text
from omni_ray.errors import OmniError

LABEL = re.compile(r"([A-Z])[.)]\s+")
VALUE_START = re.compile(r"[^\s,]")


@dataclass(frozen=True)
class Question:
    id: str  # its video, and its number in qa.json
    text: str
    choices: dict[str, str]  # by letter
    answer: str
    type: str
    duration: str  # of its video: 30s, 60s or empty
    # Each is None unless it is to be sent.
    video: Path | None
    audio: Path | None


class _QuestionRow(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, coerce_numbers_to_str=True)

    question: str = Field(alias="Question", min_length=1)
    choices: list[str] = Field(alias="Choice", min_length=2, max_length=len(ascii_uppercase))
    answer: str = Field(alias="Answer")
    type: str = Field(alias="Type", min_length=1)
    video_id: str
    video_duration: str | None = None


def read_questions(path: Path, media: Media) -> list[Question]:
    return read_lists(find_lists(path, ["qa.json"], "qa.json"), lambda it: _read_list(it, media))


def _read_list(listing: Path, media: Media) -> list[Question]:
    videos = listing.parent / "Videos"
    if not videos.is_dir() and (archive := listing.with_name("Videos.tar")).is_file():
        raise OmniError(f"unpack {archive} in its folder first")
    rows = enumerate(_array_items(listing), 1)
    return [_question(line, number, videos, media) for number, line in rows]


def _question(line: Line, number: int, videos: Path, media: Media) -> Question:
    row = line.parse(_QuestionRow, "`Question`, `Choice`, `Answer`, `Type` and `video_id`")
    choices = {}
    for letter, choice in zip(ascii_uppercase, row.choices, strict=False):
        if (label := LABEL.match(choice)) and label[1] != letter:
            raise line.error(f"its choice {letter} is labelled {label[1]}")
        choices[letter] = choice[label.end() :] if label else choice
    if (answer := row.answer.upper()) not in choices:
        raise line.error(f"its `Answer` is {row.answer!r}, and not one of {', '.join(choices)}")
    name, folder = row.video_id, videos / row.video_id
    return Question(
        id=f"{name}#{number}",
        text=row.question,
        choices=choices,
        answer=answer,
        type=row.type,
        duration=row.video_duration or "",
        video=line.file(f"{name}_video.mp4", folder) if media.sends_video else None,
        audio=line.file(f"{name}_audio.wav", folder) if media.sends_audio else None,
    )


def _array_items(path: Path) -> Iterator[Line]:
    """Each item of a JSON array, with the line where it starts, which `json.loads` forgets."""
    text, decoder = read_text(path), json.JSONDecoder()
    try:
        items = decoder.decode(text)
    except json.JSONDecodeError as error:
        raise Line(path, error.lineno, "").error(f"it is not JSON ({error.msg})") from None
    if not isinstance(items, list):
        raise Line(path, 1, "").error("it must be a JSON array of questions")
    end = text.index("[") + 1
    for _ in items:
        start = next(VALUE_START.finditer(text, end)).start()
        end = decoder.raw_decode(text, start)[1]
        yield Line(path, text.count("\n", 0, start) + 1, text[start:end])
