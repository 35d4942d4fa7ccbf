"""What each subcommand does. Heavy imports are inside the functions, so `--help` stays quick."""

import json
import os
import sys
from argparse import Namespace
from typing import Any

from omni_ray import local_only
from omni_ray.cli.client import Client
from omni_ray.errors import OmniError


def run_serve(args: Namespace) -> None:
    http = {key: value for key in ("host", "port") if (value := vars(args)[key]) is not None}
    address, env = _cluster_and_environment(args.address)
    options = {
        "layout": args.layout,
        "address": address,
        "restart": args.restart,
        "card": args.card,
    }
    _exec_launcher("run", env, name=args.config, http=http, **options)


def run_config(args: Namespace) -> None:
    _exec_launcher("show", dict(os.environ), name=args.config, layout=args.layout, card=args.card)


def run_plan(args: Namespace) -> None:
    _exec_launcher("plan", dict(os.environ), name=args.config, layout=args.layout, card=args.card)


def run_download(args: Namespace) -> None:
    options = {"name": args.config, "layout": args.layout, "card": args.card}
    _exec_launcher("download", dict(os.environ), **options)


def run_batch(args: Namespace) -> None:
    address, env = _cluster_and_environment(args.address)
    given = {name: value for name, value in vars(args).items() if name != "run"}
    _exec_launcher("batch", env, **given | {"address": address})


def _cluster_and_environment(given: str | None) -> tuple[str | None, dict[str, str]]:
    """The cluster that `--address` names, if any, and the launcher's environment."""
    address = None if given == "local" else given
    # A cluster's nodes must be able to reach this process.
    return address, dict(os.environ) if address else local_only.environment()


def _exec_launcher(module: str, env: dict[str, str], **arguments: Any) -> None:
    # -P: a folder called `deployments` in the working directory must not stand in for ours.
    command = [sys.executable, "-P", "-m", f"deployments.launch.{module}", json.dumps(arguments)]
    os.execve(sys.executable, command, env)


def run_speak(args: Namespace) -> None:
    from omni_ray.cli.folders.speak import speak

    speak(args)


def run_transcribe(args: Namespace) -> None:
    from omni_ray.cli.folders.transcribe import transcribe

    transcribe(args)


def run_chat(args: Namespace) -> None:
    if not args.text and not args.audio:
        raise OmniError("give a question as text, or as --audio FILE")
    for text in Client(args.url).chat(args.text, args.audio, args.output, args.voice, args.model):
        print(text, end="", flush=True)
    print()
    if args.output:
        print(f"Wrote {args.output}", file=sys.stderr)


def run_verify(args: Namespace) -> None:
    from omni_ray.cli.verify import verify

    verify(Client(args.url), args.speech_model, args.voice, args.transcription_model)


def run_bench(args: Namespace) -> None:
    from omni_ray.cli.bench.command import bench

    bench(args)
