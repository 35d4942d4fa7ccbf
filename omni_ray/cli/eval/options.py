"""The subcommands and flags of `omni-ray eval`."""

from argparse import ArgumentParser


def add_options(parser: ArgumentParser, client: ArgumentParser) -> None:
    """`client` is the parent parser that has `--url`."""
