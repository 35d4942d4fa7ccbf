"""Kokoro's real model and voices, as one folder in the hub's layout.

Some copies of the hub lack the voices, so tests take them from the makers' npm package.
"""

import os
import subprocess
import tarfile
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from filelock import FileLock

from omni_ray.checkpoint import Checkpoint

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
FILES = ("config.json", "tokenizer.json", "onnx/model.onnx")
PACKAGE = "kokoro-js@1.2.1"


def kokoro_folder() -> Path:
    """It is built once, in the user's cache, and any number of processes may ask at once."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "omni-ray-tests"
    folder = cache / PACKAGE / "Kokoro-82M"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / "kokoro.lock", timeout=600):
        # A link is dead if the hub's cache has been cleared since.
        if missing := [file for file in FILES if not (folder / file).exists()]:
            checkpoint = Checkpoint.locate(KOKORO)
            for file in missing:
                (folder / file).parent.mkdir(exist_ok=True)
                (folder / file).unlink(missing_ok=True)
                (folder / file).symlink_to(checkpoint.path(file))
        if not (folder / "voices").is_dir():
            _fetch_voices(folder / "voices")
    return folder


def _fetch_voices(target: Path) -> None:
    with TemporaryDirectory(dir=target.parents[1]) as scratch:
        subprocess.run(["npm", "pack", "--silent", PACKAGE], cwd=scratch, check=True, timeout=300)
        (archive,) = Path(scratch).glob("*.tgz")
        (voices := Path(scratch, "voices")).mkdir()
        with tarfile.open(archive) as package:
            for member in package:
                if (name := PurePosixPath(member.name)).match("voices/*.bin"):
                    (voices / name.name).write_bytes(package.extractfile(member).read())
        voices.rename(target)  # whole or not at all
