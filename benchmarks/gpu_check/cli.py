"""Checks each family in a process of its own, so that one's failure or memory spares the next."""

import argparse
import faulthandler
import multiprocessing
import os
import sys
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import yaml

from benchmarks.gpu_check.families import FAMILIES
from benchmarks.gpu_check.settings import DEFAULT_PARTS, PARTS, Settings


def parse(arguments: list[str] | None = None) -> tuple[list[str], Settings]:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    add = parser.add_argument
    add("--family", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    add("--device", choices=("cuda", "cpu"), default=Settings.device, help="ROCm is cuda too")
    add("--size", choices=("full", "tiny"), default=Settings.size)
    add("--parts", nargs="+", choices=PARTS, default=DEFAULT_PARTS)
    add("--streams", nargs="+", type=int, default=Settings.streams)
    add("--profile", action="store_true", help="also print each stage's steps and batches")
    add(
        "--option",
        dest="options",
        type=_pair,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a model option, such as compile=false",
    )
    add("--part-seconds", type=float, default=Settings.part_seconds, help="deadline for a load")
    add("--family-seconds", type=float, default=Settings.family_seconds, help="and for a family")
    add("--output", type=Path, default=Settings.output, help="JSON; other families' are kept")
    given = vars(parser.parse_args(arguments))
    if min(given["streams"]) < 1:
        parser.error("--streams must be 1 or more")
    families = given.pop("family")
    given["options"] = dict(given["options"])
    return families, Settings(**given)


def _pair(argument: str) -> tuple[str, object]:
    key, equals, value = argument.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{argument}' has no =")
    return key, yaml.safe_load(value)


def _check(family: str, settings: Settings, turn: Event) -> None:
    from benchmarks.gpu_check.check import check
    from benchmarks.gpu_check.stages import writer

    writer(FAMILIES[family])
    turn.wait()
    faulthandler.dump_traceback_later(settings.family_seconds, exit=True)
    passed = check(FAMILIES[family], settings)
    sys.stderr.flush()
    os._exit(not passed)  # a stage's threads never end, and may be stuck on the GPU


def main() -> None:
    families, settings = parse()
    os.environ["HF_HUB_OFFLINE"] = "1"
    # The imports take longer than some checks. CUDA does not survive a fork, so for a GPU all the
    # processes import at once, and then take turns.
    context: Any = multiprocessing.get_context(
        "forkserver" if settings.device == "cpu" else "spawn"
    )
    context.set_forkserver_preload(["benchmarks.gpu_check.check", "transformers.modeling_utils"])
    turns = {family: context.Event() for family in families}
    processes = {
        family: context.Process(target=_check, args=(family, settings, turn), daemon=True)
        for family, turn in turns.items()
    }
    for process in processes.values():
        process.start()
    for family, process in processes.items():
        turns[family].set()
        process.join()
    failed = [family for family, process in processes.items() if process.exitcode]
    sys.exit(f"FAILED: {', '.join(failed)}" if failed else None)
