"""Scripted callers, who score any Realtime server's turn-taking."""
