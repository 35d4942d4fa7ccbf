"""The subcommands and flags of `omni-ray eval`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path

from omni_ray.cli.arguments import json_object, within
from omni_ray.cli.eval.daily_omni.media import Media


def add_options(parser: ArgumentParser, client: ArgumentParser) -> None:
    """`client` is the parent parser that has `--url`."""
    add_set = parser.add_subparsers(required=True, metavar="SET", dest="set").add_parser
    parser.set_defaults(run=_run)
    parents = [client, _shared_options()]
    about = "speak Seed-TTS's sentences: WER or CER, and speaker similarity"
    _seed_tts_options(add_set("seed-tts", parents=parents, help=about, description=about))
    about = "answer Daily-Omni's questions about videos: accuracy by question type"
    _daily_omni_options(add_set("daily-omni", parents=parents, help=about, description=about))
    about = "transcribe LibriSpeech, Common Voice, FLEURS or a JSONL manifest: WER or CER"
    _asr_options(add_set("asr", parents=parents, help=about, description=about))


def _shared_options() -> ArgumentParser:
    shared = ArgumentParser(add_help=False)
    add = shared.add_argument
    add("folder", type=Path, metavar="FOLDER", help="the set's folder, or one of its list files")
    add("--model", default="", help="one that the server lists (its default)")
    about = "the results (eval-results/SET-TIME.json)"
    add("-o", "--output", type=Path, metavar="FILE", help=about)
    about = "run only so many samples, evenly spaced"
    add("--limit", type=within(int, 1, 10**9), metavar="N", help=about)
    about = "requests at once (%(default)s)"
    add("--concurrency", type=within(int, 1, 1024), default=4, metavar="N", help=about)
    about = "samples that may fail in a run that passes (%(default)s)"
    add("--max-failures", type=within(int, 0, 10**9), default=0, metavar="N", help=about)
    about = "seconds of silence that fail a request (%(default)s)"
    add("--timeout", type=within(float, 1, 86_400), default=300, metavar="SECONDS", help=about)
    add("--extra", type=json_object, default={}, metavar="JSON", help="more fields for a request")
    return shared


def _error_rate_options(parser: ArgumentParser) -> None:
    about = "fail if a WER or CER is above this, such as 0.05 or 5%%"
    parser.add_argument("--threshold", type=_share, metavar="RATE", help=about)
    about = "run only this language, and assume it where the set names none"
    parser.add_argument("--language", default="", metavar="CODE", help=about)


def _asr_options(parser: ArgumentParser) -> None:
    _error_rate_options(parser)
    about = "a Whisper checkpoint's normalizer.json, so that British spellings are no errors"
    parser.add_argument("--spellings", type=Path, metavar="FILE", help=about)


def _seed_tts_options(parser: ArgumentParser) -> None:
    _error_rate_options(parser)
    add, add_exclusive = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    about = "fail if a mean speaker similarity is below this"
    add_exclusive("--min-similarity", type=_share, metavar="COSINE", help=about)
    add_exclusive("--voice", help="speak in this preset voice, instead of cloning each prompt")
    add("--judge-url", metavar="URL", help="a server to transcribe the speech (this process)")
    about = "a model of that server, or one to run in this process (openai/whisper-base)"
    add("--judge-model", default="", metavar="MODEL", help=about)
    about = "a folder with Resemblyzer's pretrained.pt (downloaded)"
    add("--speaker-encoder", metavar="FOLDER", help=about)
    add("--save-audio", type=Path, metavar="FOLDER", help="keep the speech, as SUBSET/ID.wav")


def _daily_omni_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = "fail if the accuracy is below this, such as 0.65 or 65%%"
    add("--threshold", type=_share, metavar="ACCURACY", help=about)
    about = "what to send with each question (%(default)s)"
    add("--media", choices=[*map(str, Media)], default=Media.VIDEO_AND_AUDIO, help=about)
    add("--system", default="", metavar="TEXT", help="a system message")
    about = "of a reply, with its reasoning (%(default)s)"
    add("--max-tokens", type=within(int, 1, 10**6), default=256, metavar="N", help=about)


def _share(text: str) -> float:
    """A bare 1 or 5 is refused: read as a fraction, it would let any error rate pass."""
    with suppress(ValueError):
        if text.endswith("%") and 0 <= float(text[:-1]) <= 100:
            return float(f"{text[:-1]}e-2")  # a division would miss a score that equals it
        if 0 <= float(text) < 1:
            return float(text)
    raise ArgumentTypeError("it must be a fraction below 1, such as 0.05, or a percentage: 5%")


def _run(args: Namespace) -> None:
    from omni_ray.cli.eval.command import evaluate

    evaluate(args)
