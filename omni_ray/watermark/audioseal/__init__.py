"""Meta's AudioSeal: a watermark in the waveform, which carries a 16-bit message."""
