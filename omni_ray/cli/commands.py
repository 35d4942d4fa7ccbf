"""The `omni-ray` command."""

import argparse
import base64
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from omni_ray import __version__, local_only
from omni_ray.cli.client import Client
from omni_ray.errors import OmniError


def main(arguments: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(arguments)
    try:
        args.run(args)
    except (OmniError, OSError) as error:
        sys.exit(f"omni-ray: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _serve(args: argparse.Namespace) -> None:
    http = {key: value for key in ("host", "port") if (value := vars(args)[key]) is not None}
    address = None if args.address == "local" else args.address
    # A cluster's nodes must be able to reach this process.
    env = dict(os.environ) if address else local_only.environment()
    _become(
        "run",
        env,
        name=args.config,
        http=http,
        layout=args.layout,
        address=address,
        restart=args.restart,
    )


def _config(args: argparse.Namespace) -> None:
    _become("show", dict(os.environ), name=args.config, layout=args.layout)


def _become(module: str, env: dict[str, str], **arguments: Any) -> None:
    # -P: a folder called `deployments` in the working directory must not stand in for ours.
    command = [sys.executable, "-P", "-m", f"deployments.launch.{module}", json.dumps(arguments)]
    os.execve(sys.executable, command, env)


def _speak(args: argparse.Namespace) -> None:
    text = sys.stdin.read() if args.text == "-" else args.text
    fields = {name: vars(args)[name] for name in ("voice", "speed", "ref_text", "instructions")}
    if args.ref_audio:
        fields["ref_audio"] = base64.b64encode(args.ref_audio.read_bytes()).decode()
    Client(args.url).speak(text, args.output, **fields)
    print(f"Wrote {args.output}", file=sys.stderr)


def _transcribe(args: argparse.Namespace) -> None:
    fields = {"language": args.language, "response_format": args.format}
    print(Client(args.url).transcribe(args.file, args.translate, **fields))


def _chat(args: argparse.Namespace) -> None:
    if not args.text and not args.audio:
        raise OmniError("give a question as text, or as --audio FILE")
    for text in Client(args.url).chat(args.text, args.audio, args.output, args.voice):
        print(text, end="", flush=True)
    print()
    if args.output:
        print(f"Wrote {args.output}", file=sys.stderr)


def _verify(args: argparse.Namespace) -> None:
    from omni_ray.cli.verify import verify

    verify(Client(args.url), args.speech_model, args.voice, args.transcription_model)


def _detect(args: argparse.Namespace) -> None:
    from omni_ray.config import WatermarkConfig, parse
    from omni_ray.watermark import Watermark

    config = parse(WatermarkConfig, {"model": args.model} if args.model else {}, "detect")
    with args.file.open("rb") as file:
        score, message = Watermark(config, "--model").detect(file)
    print(f"score: {score:.3f} ({'' if score > 0.5 else 'not '}watermarked)")
    print(f"message: {message} ({message:016b})")


def _bench(args: argparse.Namespace) -> None:
    from omni_ray.cli.bench.command import bench

    bench(args)


def _within(kind: type[float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"it must be from {least:g} to {most:g}")
        return value

    return number


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    raise argparse.ArgumentTypeError("it must be a JSON object")


def _bench_options(bench: argparse.ArgumentParser) -> None:
    def option(name: str, about: str, default: Any, **more: Any) -> None:
        shown = " ".join(map(str, default)) if isinstance(default, list) else default
        bench.add_argument(
            name, default=default, help=f"{about} ({shown})" if shown else about, **more
        )

    tasks = ["speech", "transcription", "chat", "conversation", "realtime"]
    count = _within(int, 1, 100_000)
    option("--tasks", "what to measure", tasks, nargs="+", choices=tasks, metavar="TASK")
    clients = _within(int, 1, 1024)
    option("--concurrency", "clients at once", [1, 2, 4, 8], nargs="+", type=clients, metavar="N")
    option(
        "--requests",
        "in a row, at least one a client (4 a client, and at least 16)",
        None,
        type=count,
    )
    option("--audio", "a folder with a manifest.jsonl (synthetic speech)", None, type=Path)
    option("--output", "the folder for the results", Path("bench-results"), type=Path)
    option("--stagger", "seconds over which the clients arrive", 0.0, type=_within(float, 0, 3600))
    option(
        "--listen", "a client lets its audio play before it asks again", False, action="store_true"
    )
    option("--no-judge", "do not transcribe speech", None, dest="judge", action="store_false")
    for task in ("speech", "transcription", "chat"):
        option(f"--{task}-model", "(one that the server lists)", "", metavar="NAME")
    option("--voice", "one that the server has", "alloy")
    option("--sample-rate", "of the server's PCM", 24_000, type=_within(int, 8000, 96_000))
    option("--max-tokens", "of a reply", 64, type=count)
    option("--extra", "more fields for every request", {}, type=_json_object, metavar="JSON")
    option(
        "--timeout", "seconds of silence that fail a request", 120, type=_within(float, 1, 86_400)
    )
    bench.set_defaults(run=_bench, judge=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("omni-ray", description="Speech models on Ray Serve.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    client = argparse.ArgumentParser(add_help=False)
    default_url = os.environ.get("OMNI_RAY_URL", "http://127.0.0.1:8000")
    client.add_argument("--url", default=default_url, help="the server (default: %(default)s)")

    named = argparse.ArgumentParser(add_help=False)
    named.add_argument("config", nargs="?", default="omni", help="a file, or a shipped config")
    named.add_argument("--layout", help="a file, or nodes, nvidia, rocm, mixed or one-gpu")

    about = "print a config in a layout, for `serve run` or KubeRay"
    commands.add_parser("config", parents=[named], help=about).set_defaults(run=_config)

    serve = commands.add_parser("serve", parents=[named], help="run a config")
    serve.add_argument("--address", help="deploy on this Ray cluster, or `auto`, and return")
    serve.add_argument("--restart", action="store_true", help="even if the config is the same")
    serve.add_argument("--host", help="instead of the config's")
    serve.add_argument("--port", type=int, help="instead of the config's")
    serve.set_defaults(run=_serve)

    speak = commands.add_parser("speak", parents=[client], help="turn text into an audio file")
    speak.add_argument("text", help="or - to read standard input")
    speak.add_argument("-o", "--output", type=Path, default="speech.wav", help="(speech.wav)")
    speak.add_argument("--voice", default="")
    speak.add_argument("--speed", type=float, default=1.0)
    speak.add_argument("--ref-audio", type=Path, help="a voice to clone, 1 to 30 seconds")
    speak.add_argument("--ref-text", default="", help="what that clip says")
    speak.add_argument("--instructions", default="", help="how to speak")
    speak.set_defaults(run=_speak)

    transcribe = commands.add_parser("transcribe", parents=[client], help="turn audio into text")
    transcribe.add_argument("file", type=Path)
    transcribe.add_argument("--language", default="", help="detected if left out")
    formats = ["text", "json", "verbose_json", "srt", "vtt"]
    transcribe.add_argument("--format", default="text", choices=formats)
    transcribe.add_argument("--translate", action="store_true", help="into English")
    transcribe.set_defaults(run=_transcribe)

    chat = commands.add_parser("chat", parents=[client], help="ask a question")
    chat.add_argument("text", nargs="?", default="")
    chat.add_argument("--audio", type=Path, help="a spoken question")
    chat.add_argument("-o", "--output", type=Path, help="also save the answer as speech")
    chat.add_argument("--voice", default="")
    chat.set_defaults(run=_chat)

    about = "speak and transcribe a few sentences, and score the round trip"
    verify = commands.add_parser("verify", parents=[client], help=about)
    verify.add_argument("--speech-model", default="tts-1")
    verify.add_argument("--voice", default="alloy")
    verify.add_argument("--transcription-model", default="whisper-1")
    verify.set_defaults(run=_verify)

    detect = commands.add_parser("detect", help="look for a watermark in an audio file")
    detect.add_argument("file", type=Path)
    detect.add_argument("--model", help="a hub id or folder (facebook/audioseal)")
    detect.set_defaults(run=_detect)

    about = "measure any OpenAI-compatible server under load"
    _bench_options(commands.add_parser("bench", parents=[client], help=about))
    return parser
