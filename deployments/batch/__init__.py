"""`omni-ray batch` on Ray Data: the pool's size, its actors, and the driver's run."""
