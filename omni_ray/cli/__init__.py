"""The `omni-ray` command, and the HTTP client that its subcommands share."""

from omni_ray.cli.commands import main

__all__ = ["main"]
