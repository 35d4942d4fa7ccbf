# One machine with two GPUs. The largest stage has one, and the others divide the second by need.
shared_gpus: 2
