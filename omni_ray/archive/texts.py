"""Reads a text or Markdown file that is to be spoken."""

import io
import re
from typing import IO

from omni_ray.errors import InvalidRequest

# Four times the longest novels, and a bound on what a wrongly named file can cost.
MOST_BYTES = 32 * 2**20
# Between two rules: a key, and then only keys, list items, comments and indented or empty lines.
FRONT_MATTER = re.compile(
    r"\A--- *\n[\w-]+:.*\n(?:(?:(?:[\w-]+:|- |[ #]).*)?\n)*?(?:---|\.\.\.) *$", re.M
)


def read_text(file: IO[bytes]) -> str:
    """The text without its YAML front matter, which is for a site's generator."""
    data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise InvalidRequest(f"it is larger than the limit of {MOST_BYTES // 2**20} MiB")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise InvalidRequest("it is not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:
        raise InvalidRequest("it has NUL bytes, as UTF-16 has; save it as UTF-8")
    if not (text := FRONT_MATTER.sub("", text).strip()):
        raise InvalidRequest("it has no text")
    return text
