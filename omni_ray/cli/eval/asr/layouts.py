"""Reads the layouts of ASR sets: JSONL manifests, LibriSpeech, Common Voice and FLEURS."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import soundfile
from pydantic import AliasChoices, BaseModel, Field

from omni_ray.cli.eval.lists import (
    Line,
    find_lists,
    folder_name,
    language_code,
    read_lines,
    read_lists,
)
from omni_ray.cli.eval.results import FailureKind, SampleFailed
from omni_ray.cli.eval.selection import SpokenText
from omni_ray.errors import OmniError

MANIFEST = "manifest.jsonl"
PATTERNS = (
    MANIFEST,
    *("test.tsv", "*/test.tsv", "data/*/test.tsv"),  # one language, or a download of several
    "**/*.trans.txt",
    *("*.jsonl", "*manifest*.json"),
)
FLEURS_FOLDER = re.compile(r"[a-z]{2,3}(_han[st])?_([a-z]{2}|\d{3})")  # en_us, cmn_hans_cn, es_419
FLEURS_COLUMNS = 7  # id, file, raw text, normalised text, its letters, samples, gender


@dataclass(frozen=True, kw_only=True)
class AsrClip(SpokenText):
    audio: Path
    # In seconds. With an offset, the utterance is only a part of its file.
    offset: float | None = None
    duration: float | None = None

    def upload(self) -> tuple[str, bytes]:
        """The name and bytes of a file to send. A whole file is sent as it is."""
        if self.offset is None:
            return self.audio.name, self.audio.read_bytes()
        try:
            with self.audio.open("rb") as file, soundfile.SoundFile(file) as sound:
                rate = sound.samplerate
                sound.seek(min(round(self.offset * rate), sound.frames))
                part = sound.read(round(self.duration * rate) if self.duration else -1)
        except soundfile.LibsndfileError as error:
            raise SampleFailed(FailureKind.AUDIO, f"{self.audio}: {error.error_string}") from None
        if not len(part):
            raise SampleFailed(FailureKind.AUDIO, f"{self.audio} ends before {self.offset:g} s")
        soundfile.write(wav := io.BytesIO(), part, rate, format="WAV")
        return f"{self.audio.stem}.wav", wav.getvalue()


class _ManifestRow(BaseModel):
    """Each field has our name, and then NeMo's."""

    file: str = Field(validation_alias=AliasChoices("file", "audio_filepath"))
    text: str
    language: str | None = Field(
        None, validation_alias=AliasChoices("language", "lang", "source_lang")
    )
    offset: float | None = Field(None, ge=0, allow_inf_nan=False)
    duration: float | None = Field(None, ge=0, allow_inf_nan=False)


def read_utterances(path: Path) -> list[AsrClip]:
    """Every utterance of a set's folder, or of one list file."""
    wanted = f"{MANIFEST}, test.tsv or LibriSpeech's *.trans.txt; give the list file itself"
    lists = find_lists(path, PATTERNS, wanted)
    if len(lists) > 1 and lists[0].suffix.startswith(".json"):  # one may be the training set
        names = ", ".join(it.name for it in lists)
        raise OmniError(f"{path} has several manifests; give one of them: {names}")
    return read_lists(lists, _read_list)


def read_manifest(path: Path) -> Iterator[AsrClip]:
    for line in read_lines(path):
        row = line.parse(_ManifestRow, "`file` or `audio_filepath`, and `text`, as strings")
        yield AsrClip(
            id=f"{row.file}@{row.offset}" if row.offset else row.file,
            text=row.text,
            language=line.language(row.language or ""),
            audio=line.file(row.file),
            offset=row.offset,
            duration=row.duration,
        )


def _read_list(path: Path) -> Iterator[AsrClip]:
    if path.name.endswith(".trans.txt"):
        return _read_librispeech(path)
    if path.suffix.lower() in (".jsonl", ".json"):
        return read_manifest(path)
    if path.suffix.lower() != ".tsv":
        raise OmniError(f"{path}: a list's name must end in .jsonl, .json, .tsv or .trans.txt")
    lines = list(read_lines(path))
    if not lines or ".wav" in "".join(_cells(lines[0])[1:2]):  # FLEURS has no header
        return _read_fleurs(path, lines)
    return _read_common_voice(lines[0], lines[1:])


def _read_librispeech(path: Path) -> Iterator[AsrClip]:
    """SUBSET/SPEAKER/CHAPTER/ has the audio, and a list with lines of `ID TEXT`."""
    subset = folder_name(path, 2) if path.name.startswith(f"{folder_name(path, 1)}-") else ""
    for line in read_lines(path):
        if len(fields := line.text.split(maxsplit=1)) < 2:
            raise line.error("it must be an utterance's id, a space and its text")
        name, text = fields
        converted = path.parent / f"{name}.wav"
        audio = converted if converted.is_file() else line.file(f"{name}.flac")
        yield AsrClip(id=name, text=text.strip(), language="en", subset=subset, audio=audio)


def _read_common_voice(header: Line, lines: Sequence[Line]) -> Iterator[AsrClip]:
    columns = [name.lower() for name in _cells(header)]
    if columns.count("path") != 1 or columns.count("sentence") != 1:
        raise header.error(
            "it must be Common Voice's header, with one `path` and one `sentence` between tabs, "
            "or a row of FLEURS"
        )
    clips = header.path.parent / "clips"
    folder = clips if clips.is_dir() else None
    for line in lines:
        if len(cells := _cells(line)) > len(columns):
            raise line.error(f"it has {len(cells)} columns, and the header has {len(columns)}")
        row = dict(zip(columns, cells, strict=False))  # an editor may trim the empty last ones
        if not (row.get("path") and row.get("sentence")):
            raise line.error("it has no `path`, or no `sentence`")
        language, audio = line.language(row.get("locale", "")), line.file(row["path"], folder)
        yield AsrClip(id=row["path"], text=row["sentence"], language=language, audio=audio)


def _read_fleurs(path: Path, lines: Sequence[Line]) -> Iterator[AsrClip]:
    """LANGUAGE/SPLIT.tsv lists the files of audio/SPLIT.tar.gz, which unpacks to SPLIT/."""
    home, name = path.parent, folder_name(path)
    language = language_code(name) if FLEURS_FOLDER.fullmatch(name) else ""
    usual = home / "audio" / path.stem
    folder = home / path.stem if (home / path.stem).is_dir() else usual
    if not folder.is_dir() and (archive := usual.with_name(f"{path.stem}.tar.gz")).is_file():
        raise OmniError(f"unpack {archive} in its folder first")
    for line in lines:
        cells = _cells(line)
        if len(cells) < FLEURS_COLUMNS or any(cells[FLEURS_COLUMNS:]) or not cells[3]:
            raise line.error(f"a row of FLEURS has {FLEURS_COLUMNS} columns, and text in the 4th")
        audio = line.file(cells[1], folder)
        yield AsrClip(id=cells[1], text=cells[3], language=language, audio=audio)


def _cells(line: Line) -> list[str]:
    """Not `csv`: a sentence may open a quotation that it never closes. Quotes are not scored."""
    return [cell.strip().strip('"') for cell in line.text.split("\t")]
