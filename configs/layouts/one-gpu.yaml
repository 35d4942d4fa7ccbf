# One machine with one GPU of either kind. The stages divide its memory by need: see `omni-ray plan`.
shared_gpus: 1
