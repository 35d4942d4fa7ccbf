"""A batch's row for each file, and its two stored forms: JSONL and Parquet."""

import io
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Literal

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ConfigDict, ValidationError

from omni_ray.config import explain

BatchTask = Literal["transcribe", "translate", "speak"]
ROW_GROUP = 1000


class TimedText(BaseModel):
    """A segment or a word."""

    model_config = ConfigDict(extra="forbid")

    start: float
    end: float
    text: str
    speaker: str | None = None


class ResultRow(BaseModel):
    # A column that the user has added would be lost when the file is written again.
    model_config = ConfigDict(extra="forbid")

    path: str  # below the input
    input: str  # the folder or URL that the batch was given
    size: int  # a file is done again if this or `modified` has changed
    modified: str
    task: BatchTask
    model: str
    options: str  # the flags that shaped it
    error: str | None = None
    duration: float | None = None  # seconds, of the recording or the speech
    text: str | None = None
    language: str | None = None
    segments: list[TimedText] | None = None
    words: list[TimedText] | None = None
    audio: str | None = None  # the speech's file, from the results' folder


TIMED_TEXTS = pa.list_(
    pa.struct(
        {"start": pa.float64(), "end": pa.float64(), "text": pa.string(), "speaker": pa.string()}
    )
)
SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "input": pa.string(),
        "size": pa.int64(),
        "modified": pa.string(),
        "task": pa.string(),
        "model": pa.string(),
        "options": pa.string(),
        "error": pa.string(),
        "duration": pa.float64(),
        "text": pa.string(),
        "language": pa.string(),
        "segments": TIMED_TEXTS,
        "words": TIMED_TEXTS,
        "audio": pa.string(),
    }
)


def json_line(row: ResultRow) -> bytes:
    return row.model_dump_json().encode() + b"\n"


def write_rows(rows: Iterable[ResultRow], file: IO[bytes], as_parquet: bool) -> None:
    if not as_parquet:
        file.writelines(map(json_line, rows))
        return
    remaining = iter(rows)
    with pq.ParquetWriter(file, SCHEMA, compression="zstd") as writer:
        while group := [row.model_dump() for row in islice(remaining, ROW_GROUP)]:
            writer.write_table(pa.Table.from_pylist(group, SCHEMA))


def read_rows(file: IO[bytes], as_parquet: bool) -> Iterator[ResultRow]:
    """Raises a ValueError that names the first row at fault."""
    number = 1
    try:
        if as_parquet:
            for group in pq.ParquetFile(file).iter_batches(ROW_GROUP):
                for values in group.to_pylist():
                    yield ResultRow.model_validate(values)
                    number += 1
            return
        for line in io.TextIOWrapper(file, encoding="utf-8-sig"):
            if line.strip():
                yield ResultRow.model_validate_json(line)
            number += 1
    except ValidationError as error:
        raise ValueError(explain(error, f"row {number}").partition("; ")[0]) from None
