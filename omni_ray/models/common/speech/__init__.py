"""CosyVoice's speech stack (codes, flow matching, HiFT), which other families also use."""
