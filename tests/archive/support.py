"""Folders of input files, and the command in this process."""

import json
from dataclasses import dataclass

from omni_ray.cli import main
from omni_ray.cli.folders.ledger import LEDGER_NAME


def write_tree(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def tree(folder):
    """Every file's bytes, hidden ones too, but for the ledger's."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != LEDGER_NAME)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@dataclass
class Ran:
    status: int
    out: str
    err: str


def command(capsys, server, *arguments):
    status, message = 0, ""
    try:
        main([*map(str, arguments), "--url", server.url])
    except SystemExit as stop:
        status, message = (1, stop.code) if isinstance(stop.code, str) else (stop.code, "")
    out, err = capsys.readouterr()
    return Ran(status, out, err + message)
