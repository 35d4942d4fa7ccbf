"""A stage call. The gateway runs `caller`, a replica runs `host`, and `protocol` is between."""
