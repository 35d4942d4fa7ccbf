"""Audio files in, audio files out."""
