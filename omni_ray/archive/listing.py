"""Finds the recordings or texts under a folder, and names the output of each."""

import os
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class FileKind:
    """The files that a task takes from a folder."""

    title: str
    suffixes: Collection[str]

    def has(self, name: str) -> bool:
        return PurePosixPath(name).suffix[1:].lower() in self.suffixes


SOUNDS = (
    "aac ac3 aif aifc aiff amr ape au caf eac3 flac m4a m4b mka mp2 mp3 mpga oga ogg opus snd sph "
    "spx tta voc w64 wav wave weba wma wv"
)
VIDEOS = "3g2 3gp 3gpp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogv ts vob webm wmv"
RECORDINGS = FileKind("audio or video", frozenset(f"{SOUNDS} {VIDEOS}".split()))
TEXTS = FileKind("text or Markdown", frozenset({"txt", "text", "md", "markdown", "ssml"}))


@dataclass(frozen=True)
class InputFile:
    location: str  # what opens it, on its file system
    name: str  # its path below the input's root, with slashes
    size: int
    modified: str = ""  # its time or tag, as its file system has it; only compared
    problem: str | None = None  # why it cannot be read, if listing it showed that


@dataclass
class FileListing:
    """The files of one kind, and a count of the others by suffix."""

    kind: FileKind
    files: list[InputFile] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)

    def takes(self, name: str) -> bool:
        """Whether a file that was found in a folder is of the kind. If not, it is counted."""
        if not self.kind.has(name):
            self.ignored[PurePosixPath(name).suffix.lower() or "no suffix"] += 1
        return self.kind.has(name)

    def sort(self) -> None:
        """Each file once, with chapter 2 before chapter 10."""
        unique = {file.name: file for file in self.files}
        self.files = [unique[name] for name in sorted(unique, key=_natural_order)]

    @property
    def ignored_note(self) -> str:
        suffixes = ", ".join(suffix for suffix, _ in self.ignored.most_common(8))
        count = self.ignored.total()
        files = "1 file that is" if count == 1 else f"{count} files that are"
        return f"left out {files} not {self.kind.title} ({suffixes})"

    @property
    def empty_note(self) -> str:
        note = f"found no {self.kind.title} files"
        return f"{note}, and {self.ignored_note}" if self.ignored else note


def list_paths(paths: Sequence[Path], kind: FileKind) -> FileListing:
    """The named files, and those of the kind in the named folders, below their common folder."""
    listing = FileListing(kind)
    # Not `resolve`: a link is mirrored where it stands.
    absolute = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    folders = [path if path.is_dir() else path.parent for path in absolute if path.exists()]
    root = os.path.commonpath(folders) if folders else Path.cwd()

    def add(path: Path, problem: str | None = None) -> None:
        size, modified = 0, ""
        try:
            status = path.stat()
            size, modified = (
                status.st_size,
                datetime.fromtimestamp(status.st_mtime, UTC).isoformat(),
            )
            if not problem and not stat.S_ISREG(status.st_mode):
                problem = "it is not a regular file"
        except OSError as error:
            problem = error.strerror
        name = Path(os.path.relpath(path, root)).as_posix()
        listing.files.append(InputFile(str(path), name, size, modified, problem))

    for path in paths:
        if not path.is_dir():
            add(path)
            continue
        for found, problem in _walk(path, frozenset()):
            if problem or listing.takes(found.name):
                add(found, problem)
    listing.sort()
    return listing


def is_hidden(name: str) -> bool:
    """As `.git` is, and the `._talk.wav` that macOS leaves beside `talk.wav`."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def output_names(names: Iterable[str], suffix: str) -> dict[str, str]:
    """Each name with `suffix` for its own. If two would then collide, they keep theirs too."""
    outputs = {name: os.path.splitext(name)[0] + suffix for name in names}  # noqa: PTH122
    while True:
        # A disk that ignores case would take `A.srt` and `a.srt` for one file.
        uses = Counter(output.casefold() for output in outputs.values())
        longer = {
            name: name + suffix
            for name, output in outputs.items()
            if uses[output.casefold()] > 1 and output != name + suffix
        }
        if not longer:
            return outputs
        outputs |= longer


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[tuple[Path, str | None]]:
    """Each file, and each folder that cannot be read. It follows links, but not in a circle."""
    try:
        real, entries = folder.resolve(), list(folder.iterdir())
    except OSError as error:
        yield folder, error.strerror
        return
    if real in above:
        return
    for entry in entries:
        if is_hidden(entry.name):
            continue
        if os.path.isdir(entry):  # noqa: PTH112  (Path's raises if it may not look)
            yield from _walk(entry, above | {real})
        else:
            yield entry, None


def _natural_order(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if n % 2 else piece for n, piece in enumerate(pieces)], name
