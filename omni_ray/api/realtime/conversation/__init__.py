"""A session's items, and the prompt that they make."""
