"""The `omni-ray` command, and the HTTP client that its subcommands share."""

import sys
from collections.abc import Sequence

from omni_ray.cli.parser import build_parser
from omni_ray.errors import OmniError


def main(arguments: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(arguments)
    try:
        args.run(args)
    except OmniError as error:
        sys.exit(f"omni-ray: {error}")
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"omni-ray: {problem}")
    except KeyboardInterrupt:
        sys.exit(130)
