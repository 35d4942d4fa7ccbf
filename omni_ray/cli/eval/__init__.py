"""`omni-ray eval`: accuracy runs against any OpenAI-compatible server."""
