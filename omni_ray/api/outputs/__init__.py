"""Responses on the way out: audio files, event streams and subtitles."""
