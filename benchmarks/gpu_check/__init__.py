"""`make gpu-check`: proves and times each family's stages on one GPU, with random weights."""
