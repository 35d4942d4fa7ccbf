"""`omni-ray eval seed-tts`: how clear a server's speech is, and how like the voice it clones."""
