"""The subcommands and flags of `omni-ray`."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

from omni_ray import __version__
from omni_ray.cli import commands, detect
from omni_ray.cli.arguments import json_object, within
from omni_ray.cli.bench.callers.trial import Behaviour
from omni_ray.cli.client import FORMATS
from omni_ray.cli.eval import options as eval_options

# A card that is sold as 80 GB has 80 GiB, of which its driver keeps about 1%.
AS_SOLD = 0.99 * 2**30
GPU_UNITS = {"": AS_SOLD, "g": AS_SOLD, "gb": AS_SOLD, "gib": 2**30, "mib": 2**20}


def _gpu_bytes(text: str) -> int:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", text.strip().lower()):
        size = float(match[1]) * GPU_UNITS.get(match[2], 0)
        if 2**30 / 2 <= size <= 2**41:
            return int(size)
    raise argparse.ArgumentTypeError("it must be a size from 1 to 2000 GB, such as 80 or 81559MiB")


def _bench_options(bench: argparse.ArgumentParser) -> None:
    def option(name: str, about: str, default: Any, **more: Any) -> None:
        shown = " ".join(map(str, default)) if isinstance(default, list) else default
        about = f"{about} ({shown})" if shown else about
        bench.add_argument(name, default=default, help=about, **more)

    tasks = ["speech", "transcription", "chat", "conversation", "realtime"]
    count = within(int, 1, 100_000)
    option("--tasks", "what to measure", tasks, nargs="+", choices=tasks, metavar="TASK")
    clients = within(int, 1, 1024)
    option("--concurrency", "clients at once", [1, 2, 4, 8], nargs="+", type=clients, metavar="N")
    about = "in a row, at least one a client (4 a client, and at least 16)"
    option("--requests", about, None, type=count)
    option("--audio", "a folder with a manifest.jsonl (synthetic speech)", None, type=Path)
    option("--output", "the folder for the results", Path("bench-results"), type=Path)
    option("--stagger", "seconds over which the clients arrive", 0.0, type=within(float, 0, 3600))
    about = "a client lets its audio play before it asks again"
    option("--listen", about, False, action="store_true")
    option("--no-judge", "do not transcribe speech", None, dest="judge", action="store_false")
    for task in ("speech", "transcription", "chat"):
        option(f"--{task}-model", "(one that the server lists)", "", metavar="NAME")
    option("--voice", "one that the server has", "alloy")
    option("--sample-rate", "of the server's PCM", 24_000, type=within(int, 8000, 96_000))
    option("--max-tokens", "of a reply", 64, type=count)
    option("--extra", "more fields for every request", {}, type=json_object, metavar="JSON")
    about = "seconds of silence that fail a request"
    option("--timeout", about, 120, type=within(float, 1, 86_400))
    names = ["all", "none", *map(str, Behaviour)]
    about = f"scripted realtime callers: {', '.join(names)} (all, if realtime is the only task)"
    option("--behaviours", about, None, nargs="+", choices=names, metavar="NAME")
    option("--trials", "calls for each behaviour", 4, type=within(int, 1, 1000))
    about = "for realtime (semantic_vad for the behaviours, else the server's default)"
    option("--turn-detection", about, None, choices=["server_vad", "semantic_vad"])
    about = "for realtime, both ways: 24 kHz PCM, or 8 kHz G.711"
    option("--audio-format", about, "pcm", choices=["pcm", "pcmu", "pcma"])
    option("--noise", "a sound to play over the answer (barking)", None, type=Path, metavar="FILE")
    bench.set_defaults(run=commands.run_bench, judge=True)


def _batch_options(batch: argparse.ArgumentParser) -> None:
    option = batch.add_argument
    option("config", help="a file, or a shipped config")
    option("input", help="a folder, a file, or an fsspec URL such as s3://bucket/calls")
    option("output", help="a .jsonl or .parquet file, or a folder for results.jsonl; or their URL")
    option("--address", help="run on this Ray cluster, or `auto`")
    about = "(transcribe, or speak if the config cannot)"
    option("--task", choices=["transcribe", "translate", "speak"], help=about)
    option("--model", default="", help="one of the config's (its first)")
    option("--overwrite", action="store_true", help="also redo the files that have their row")

    option = batch.add_argument_group("transcription").add_argument
    option("--language", default="", help="detected if left out")
    option("--diarize", action="store_true", help="say who speaks")
    option("--words", action="store_true", help="give each word's time")

    option = batch.add_argument_group("speech").add_argument
    option("--voice", default="")
    option("--speed", type=float, default=1.0)
    option("--seed", type=int, help="the same seed gives the same audio")
    option("--audio-format", choices=FORMATS, default="mp3", help="(mp3)")

    option = batch.add_argument_group("the actor pool").add_argument
    option("--workers", type=within(int, 1, 10_000), metavar="N", help="(as many as fit)")
    option("--cpus", type=within(int, 1, 1024), metavar="N", help="of each worker")
    about = "of each worker, or a part of one (1 if the config uses GPUs, else 0)"
    option("--gpus", type=within(float, 0, 64), metavar="N", help=about)
    about = "files at once in each worker (8, or 32 on a GPU)"
    option("--concurrency", type=within(int, 1, 256), metavar="N", help=about)
    batch.set_defaults(run=commands.run_batch)


def build_parser() -> argparse.ArgumentParser:
    """The parsed arguments have the subcommand's function as `run`."""
    parser = argparse.ArgumentParser("omni-ray", description="Speech models on Ray Serve.")
    parser.add_argument("--version", action="version", version=__version__)
    add_command = parser.add_subparsers(required=True, metavar="COMMAND").add_parser
    client = argparse.ArgumentParser(add_help=False)
    default_url = os.environ.get("OMNI_RAY_URL", "http://127.0.0.1:8000")
    client.add_argument("--url", default=default_url, help="the server (default: %(default)s)")

    choosing = argparse.ArgumentParser(add_help=False, parents=[client])
    choosing.add_argument("--model", default="", help="one that the server lists (its default)")

    named = argparse.ArgumentParser(add_help=False)
    named.add_argument("config", nargs="?", default="omni", help="a file, or a shipped config")
    named.add_argument("--layout", help="a file, or one-gpu, two-gpu, nodes, nvidia, rocm or mixed")
    about = "of each GPU: as it is sold, such as 80, or exactly, such as 81559MiB"
    named.add_argument("--gpu-memory", dest="card", type=_gpu_bytes, metavar="GB", help=about)

    about = "print each stage's weights, cache and the streams that fit"
    add_command("plan", parents=[named], help=about).set_defaults(run=commands.run_plan)

    about = "print a config in a layout, for `serve run` or KubeRay"
    add_command("config", parents=[named], help=about).set_defaults(run=commands.run_config)

    about = "fetch and verify every file that a config needs, to serve it offline"
    add_command("download", parents=[named], help=about).set_defaults(run=commands.run_download)

    serve = add_command("serve", parents=[named], help="run a config")
    serve.add_argument("--address", help="deploy on this Ray cluster, or `auto`, and return")
    serve.add_argument("--restart", action="store_true", help="even if the config is the same")
    serve.add_argument("--host", help="instead of the config's")
    serve.add_argument("--port", type=int, help="instead of the config's")
    serve.set_defaults(run=commands.run_serve)

    mirroring = argparse.ArgumentParser(add_help=False, parents=[choosing])
    about = "files at once, for a folder of results (8, or fewer if the server is full)"
    at_once = within(int, 1, 256)
    mirroring.add_argument("--concurrency", type=at_once, default=8, metavar="N", help=about)
    about = "also redo the files that have their result"
    mirroring.add_argument("--overwrite", action="store_true", help=about)

    speak = add_command("speak", parents=[mirroring], help="turn text or text files into audio")
    about = "words, - for standard input, a text or Markdown file, or a folder/"
    speak.add_argument("text", help=about)
    speak.add_argument("more", nargs="*", metavar="PATH", help="more files or folders")
    about = "an audio file (speech.wav), or a folder, for a file from each input"
    speak.add_argument("-o", "--output", help=about)
    speak.add_argument("--format", choices=FORMATS, help="of the files in a folder (mp3)")
    speak.add_argument("--voice", default="")
    speak.add_argument("--speed", type=float, default=1.0)
    speak.add_argument("--ref-audio", type=Path, help="a voice to clone, 1 to 30 seconds")
    speak.add_argument("--ref-text", default="", help="what that clip says")
    speak.add_argument("--instructions", default="", help="how to speak")
    speak.add_argument("--seed", type=int, help="the same seed gives the same audio")
    speak.set_defaults(run=commands.run_speak)

    about = "turn recordings, or folders of them, into text"
    transcribe = add_command("transcribe", parents=[mirroring], help=about)
    transcribe.add_argument("file", type=Path, metavar="PATH", help="a recording or a folder")
    transcribe.add_argument("more", nargs="*", type=Path, metavar="PATH", help="more of them")
    about = "a folder, or a .txt, .json, .srt or .vtt file (standard output)"
    transcribe.add_argument("-o", "--output", help=about)
    transcribe.add_argument("--language", default="", help="detected if left out")
    formats = ["text", "json", "verbose_json", "diarized_json", "srt", "vtt"]
    transcribe.add_argument("--format", choices=formats, help="(text, or as the file's suffix)")
    transcribe.add_argument("--translate", action="store_true", help="into English")
    transcribe.add_argument("--diarize", action="store_true", help="say who speaks")
    transcribe.set_defaults(run=commands.run_transcribe)

    about = "transcribe or speak a folder on Ray Data, with no server"
    _batch_options(add_command("batch", help=about))

    chat = add_command("chat", parents=[choosing], help="ask a question")
    chat.add_argument("text", nargs="?", default="")
    chat.add_argument("--audio", type=Path, help="a spoken question")
    chat.add_argument("-o", "--output", type=Path, help="also save the answer as speech")
    chat.add_argument("--voice", default="")
    chat.set_defaults(run=commands.run_chat)

    about = "speak and transcribe a few sentences, and score the round trip"
    verify = add_command("verify", parents=[client], help=about)
    verify.add_argument("--speech-model", default="tts-1")
    verify.add_argument("--voice", default="alloy")
    verify.add_argument("--transcription-model", default="whisper-1")
    verify.set_defaults(run=commands.run_verify)

    detect.add_options(add_command("detect", help="look for a watermark in audio files"))

    about = "score any OpenAI-compatible server on an accuracy set"
    eval_options.add_options(add_command("eval", help=about), client)

    about = "measure any OpenAI-compatible server under load"
    _bench_options(add_command("bench", parents=[client], help=about))
    return parser
