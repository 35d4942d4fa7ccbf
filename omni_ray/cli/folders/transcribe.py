"""`omni-ray transcribe`: one recording to the terminal or a file, or many to a folder."""

import io
from argparse import Namespace
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from omni_ray.archive.files import save
from omni_ray.archive.listing import RECORDINGS, InputFile, list_paths
from omni_ray.archive.progress import note
from omni_ray.cli.client import Client, Oversized
from omni_ray.cli.folders.mirror import Mirror
from omni_ray.errors import OmniError

SUFFIXES = {"text": ".txt", "srt": ".srt", "vtt": ".vtt"}
JSON_SUFFIX = ".json"  # of every other format
FORMATS_BY_SUFFIX = {suffix: name for name, suffix in SUFFIXES.items()} | {JSON_SUFFIX: "json"}
TYPICAL_BYTES_A_SECOND = 16_000  # for a file that does not state its length


@dataclass(frozen=True)
class TranscriptRequest:
    """What to ask the server about each recording."""

    client: Client
    translate: bool
    fields: Mapping[str, str]

    def text(self, recording: Path) -> str:
        try:
            return self.client.transcribe(recording, self.translate, **self.fields)
        except Oversized:
            from omni_ray.media.compact import write_compact_copy

            with TemporaryDirectory() as folder, recording.open("rb") as file:
                write_compact_copy(file, copy := Path(folder, "sound.mkv"))
                if copy.stat().st_size >= recording.stat().st_size:
                    raise
                return self.client.transcribe(copy, self.translate, **self.fields)

    def file(self, recording: Path) -> IO[bytes]:
        text = self.text(recording)
        return io.BytesIO((text if text.endswith("\n") else f"{text}\n").encode())


def transcribe(args: Namespace) -> None:
    first, *others = paths = [args.file, *args.more]
    is_single = not others and not first.is_dir()
    output = Path(args.output) if args.output else None
    # A slash at the end always means a folder.
    names_file = output and not args.output.endswith("/") and not output.is_dir()
    named_suffix = output.suffix.lower() if output and names_file else ""
    implied = FORMATS_BY_SUFFIX.get(named_suffix)
    chosen = args.format or implied or "text"
    suffix = SUFFIXES.get(chosen, JSON_SUFFIX)
    if (implied or (is_single and named_suffix)) and named_suffix != suffix:
        raise OmniError(f"the name '{output}' must end in {suffix}, or for a folder in a slash")
    fields = {"model": args.model, "language": args.language, "response_format": chosen}
    if args.diarize:
        fields["diarize"] = "true"

    if output and not implied:
        request = TranscriptRequest(Client(args.url, is_bulk=True), args.translate, fields)
        options = {**fields, "translate": args.translate}
        mirror = Mirror(
            output, suffix, request.file, options, _seconds, args.concurrency, args.overwrite
        )
        mirror.run(list_paths(paths, RECORDINGS))
        return
    if not is_single:
        raise OmniError("a folder or several files need a folder for the results: -o FOLDER")
    request = TranscriptRequest(Client(args.url), args.translate, fields)
    if output:
        save(output, request.file(first))
        note(f"Wrote {output}")
    else:
        print(request.text(first))


def _seconds(file: InputFile) -> float:
    """From the header alone. Sizes would mislead where WAV, MP3 and video are mixed."""
    from omni_ray.media.container import stated_seconds

    with suppress(OmniError, OSError), Path(file.location).open("rb") as data:
        if seconds := stated_seconds(data):
            return seconds
    return file.size / TYPICAL_BYTES_A_SECOND
