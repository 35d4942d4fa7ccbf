"""A session's responses: starting, streaming, barge-in and truncation."""
