"""The code in the docs, pointed at a test's server."""

import re
from pathlib import Path


def snippet(heading, url, page="realtime"):
    text = (Path(__file__).parents[1] / f"docs/{page}.md").read_text()
    code = re.search(rf"## {heading}\n.*?```\w+\n(.*?)```", text, re.DOTALL)[1]
    return code.replace("127.0.0.1:8000", url.removeprefix("http://"))


def run_snippet(heading, url, page="realtime", **names):
    exec(snippet(heading, url, page), names)
    return names
