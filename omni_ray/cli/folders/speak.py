"""`omni-ray speak`: a text or files to one audio file, or each file to its own."""

import base64
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from omni_ray.archive.files import save
from omni_ray.archive.listing import TEXTS, list_paths
from omni_ray.archive.progress import note
from omni_ray.archive.texts import read_text
from omni_ray.cli.client import FORMATS, Client, format_of
from omni_ray.cli.folders.long_speech import speak_any_length
from omni_ray.cli.folders.mirror import Mirror, reason
from omni_ray.errors import OmniError

DEFAULT_FORMAT = "mp3"  # in a folder; a book as WAV takes gigabytes


def speak(args: Namespace) -> None:
    names = ("model", "voice", "speed", "ref_text", "instructions", "seed")
    fields = {name: value for name in names if (value := vars(args)[name]) is not None}
    if args.ref_audio:
        fields["ref_audio"] = base64.b64encode(args.ref_audio.read_bytes()).decode()
    sources = [args.text, *args.more]
    if not args.output:
        _speak_to_file(args, sources, Path(f"speech.{args.format or 'wav'}"), fields)
    elif _is_folder(args.output) and (args.more or _exists(args.text)):
        _speak_to_folder(args, sources, fields)
    elif _is_folder(args.output):
        raise OmniError(
            f"there is no file or folder '{args.text}'; to speak those words, "
            f"the name '{args.output}' must end in one of: {', '.join(FORMATS)}"
        )
    else:
        _speak_to_file(args, sources, Path(args.output), fields)


def _speak_to_folder(args: Namespace, sources: Sequence[str], fields: dict[str, Any]) -> None:
    client, chosen = Client(args.url, is_bulk=True), args.format or DEFAULT_FORMAT

    def convert(path: Path) -> IO[bytes]:
        return speak_any_length(client, _read(path), chosen, fields)

    folder, suffix = Path(args.output), f".{chosen}"
    mirror = Mirror(
        folder, suffix, convert, fields, lambda it: it.size, args.concurrency, args.overwrite
    )
    mirror.run(list_paths(list(map(Path, sources)), TEXTS))


def _speak_to_file(
    args: Namespace, sources: Sequence[str], output: Path, fields: dict[str, Any]
) -> None:
    chosen = format_of(output)
    if args.format not in (None, chosen):
        raise OmniError(f"the name '{output}' does not fit --format {args.format}")
    with speak_any_length(Client(args.url), _text_of(sources), chosen, fields) as audio:
        save(output, audio)
    note(f"Wrote {output}")


def _text_of(sources: Sequence[str]) -> str:
    """Words are spoken as they are, unless they plainly name a text file or a folder."""
    first, *others = sources
    if others:
        if missing := [source for source in sources if not _exists(source)]:
            raise OmniError(f"there is no file or folder '{missing[0]}'; put a text in quotes")
        return "\n\n".join(map(_chapters, sources))
    if first == "-":
        return sys.stdin.read()
    looks_like_path = TEXTS.has(first) or (first.endswith("/") and first != "/")
    if looks_like_path and _exists(first):
        return _chapters(first)
    if TEXTS.has(first) and _exists(os.path.dirname(first)):  # noqa: PTH120  (Path's gives ".")
        raise OmniError(f"there is no file '{first}'")
    if _exists(first) and Path(first).is_dir():
        note(f"Speaking the words '{first}'. For that folder, end its name with a slash.")
    elif looks_like_path and len(first.split()) == 1:
        note(f"There is no '{first}', so speaking its name.")
    return first


def _chapters(source: str) -> str:
    """A file's text, or all of a folder's in order."""
    listing, texts = list_paths([Path(source)], TEXTS), []
    if not listing.files:
        raise OmniError(f"{source}: {listing.empty_note}")
    for file in listing.files:
        try:
            if file.problem:
                raise OmniError(file.problem)
            texts.append(_read(Path(file.location)))
        except (OmniError, OSError) as error:
            note(f"{file.location}: {reason(error)}")
    if len(texts) < len(listing.files):
        raise OmniError("nothing was spoken, as the audio would lack a part")
    return "\n\n".join(texts)


def _read(path: Path) -> str:
    with path.open("rb") as file:
        return read_text(file)


def _is_folder(output: str) -> bool:
    return output.endswith("/") or not Path(output).suffix or Path(output).is_dir()


def _exists(source: str) -> bool:
    return os.path.exists(source)  # noqa: PTH110  (Path's raises on a text too long for a name)
