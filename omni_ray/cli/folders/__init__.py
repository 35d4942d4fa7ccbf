"""`omni-ray transcribe` and `omni-ray speak`, on one input or on whole folders."""
