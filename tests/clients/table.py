"""The rows of the table in docs/clients.md."""

import re
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).parents[2] / "docs"
ROW = re.compile(
    r"^\| (\S+) \| ([\d.]+) \| \[.+\]\((\w+)\.md#([\w-]+)\) \| `(.+)` \|$", re.MULTILINE
)
# Each example's script, `with_NAME.py`. Chromium is driven from the tests' own environment.
SCRIPTS = {
    "responses#openai": "openai",
    "realtime#openai": "openai",
    "live#openai": "openai",
    "responses#openai-agents": "voice_pipeline",
    "realtime#openai-agents": "agents",
    "responses#langchain": "langchain",
    "responses#anthropic": "anthropic",
    "realtime#pipecat": "pipecat",
    "live#pipecat": "pipecat_live",
    "realtime#livekit": "livekit",
    "webrtc#aiortc": "aiortc",
    "webrtc#a-browser": None,
    "speech#streamed-text": "speech_stream",
}


class Row(NamedTuple):
    client: str
    version: str
    page: str
    anchor: str
    line: str


def rows():
    text = (DOCS / "clients.md").read_text()
    found = [Row(*cells) for cells in ROW.findall(text)]
    assert len(found) == text.count("\n| ") - 1, "a row is malformed"
    return found
