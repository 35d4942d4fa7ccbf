"""Every use of a private Starlette API. Each has a test that fails if an upgrade changes it."""

from starlette.formparsers import MultiPartParser


def in_text_field(parser: MultiPartParser) -> bool:
    """Whether the part being parsed is text. Public hooks tell only once it is all in memory."""
    return parser._current_part.file is None


def field_name(parser: MultiPartParser) -> str:
    """The name of the part being parsed."""
    return parser._current_part.field_name
