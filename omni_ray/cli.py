"""The `omni-ray` command."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from omni_ray import __version__, local_only
from omni_ray.client import Client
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
    # -P: a folder called `deployments` in the working directory must not stand in for ours.
    command = [sys.executable, "-P", "-m", "deployments.run", args.config, json.dumps(http)]
    os.execve(sys.executable, command, local_only.environment())


def _speak(args: argparse.Namespace) -> None:
    text = sys.stdin.read() if args.text == "-" else args.text
    Client(args.url).speak(text, args.output, voice=args.voice, speed=args.speed)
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
    from omni_ray.verify import verify

    verify(Client(args.url), args.speech_model, args.voice, args.transcription_model)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("omni-ray", description="Speech models on Ray Serve.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    client = argparse.ArgumentParser(add_help=False)
    default_url = os.environ.get("OMNI_RAY_URL", "http://127.0.0.1:8000")
    client.add_argument("--url", default=default_url, help="the server (default: %(default)s)")

    serve = commands.add_parser("serve", help="run a config on this machine")
    serve.add_argument("config", nargs="?", default="omni", help="a file, or a shipped config")
    serve.add_argument("--host", help="instead of the config's")
    serve.add_argument("--port", type=int, help="instead of the config's")
    serve.set_defaults(run=_serve)

    speak = commands.add_parser("speak", parents=[client], help="turn text into an audio file")
    speak.add_argument("text", help="or - to read standard input")
    speak.add_argument("-o", "--output", type=Path, default="speech.wav", help="(speech.wav)")
    speak.add_argument("--voice", default="")
    speak.add_argument("--speed", type=float, default=1.0)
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
    return parser
