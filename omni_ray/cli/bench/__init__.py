"""`omni-ray bench`: a load test for any OpenAI-compatible server."""
