"""docs/clients.md says what `make test-clients` runs."""

from pathlib import Path

from tests.clients.table import SCRIPTS, rows
from tests.snippets import snippet


def test_each_row_has_a_script_a_pinned_version_and_its_line_in_the_example():
    pinned = Path(__file__).with_name("requirements.txt").read_text().split()
    assert [f"{row.page}#{row.anchor}" for row in rows()] == list(SCRIPTS)
    for row in rows():
        assert row.client == "Chromium" or f"{row.client}=={row.version}" in pinned
        heading = f"(?i:{row.anchor.replace('-', ' ')})"
        assert row.line in snippet(heading, "http://127.0.0.1:8000", row.page), row
