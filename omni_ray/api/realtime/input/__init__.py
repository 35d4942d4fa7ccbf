"""The caller's audio: buffering, turn detection and transcripts."""
