"""The code in docs/realtime.md, pointed at a test's server."""

import re
from pathlib import Path


def snippet(heading, url):
    page = (Path(__file__).parents[1] / "docs/realtime.md").read_text()
    code = re.search(rf"## {heading}\n.*?```\w+\n(.*?)```", page, re.DOTALL)[1]
    return code.replace("127.0.0.1:8000", url.removeprefix("http://"))


def run_snippet(heading, url, **names):
    exec(snippet(heading, url), names)
    return names
