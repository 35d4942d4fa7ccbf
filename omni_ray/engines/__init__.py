"""What runs models off the event loop: token loops, and a batching worker for the rest."""
