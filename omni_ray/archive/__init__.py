"""Work on many files: listing them, progress, and the rows and workers of `omni-ray batch`."""
