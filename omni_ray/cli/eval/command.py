"""`omni-ray eval`: reads a set, runs it, and reports. Each set imports only what it needs."""

import os
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tqdm import tqdm

from omni_ray import __version__
from omni_ray.cli.client import Client
from omni_ray.cli.eval.report import ExitStatus, Report
from omni_ray.cli.eval.results import Evaluation
from omni_ray.cli.eval.runner import Run
from omni_ray.cli.eval.selection import in_language, spread
from omni_ray.cli.eval.server import ServedModel, choose_model

SAVE_SECONDS = 30  # so that even a run that is killed leaves its results
Prepared = tuple[Evaluation[Any, Any], Sequence[Any]]  # an evaluation, and its samples


def evaluate(args: Namespace) -> None:
    prepare = {"asr": _asr, "seed-tts": _seed_tts, "daily-omni": _daily_omni}[args.set]
    evaluation, samples = prepare(args)
    run = Run(evaluation, samples)
    report = Report(run, {**_settings(args), **evaluation.settings}, args.max_failures)
    output = args.output or Path(
        "eval-results", f"{args.set}-{time.strftime('%Y%m%d-%H%M%S')}.json"
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    report.save(output)  # an output that cannot be written is found now, and not hours later
    for name, value in evaluation.settings.items():
        if value:
            print(f"{name.replace('_', ' ').capitalize()}: {value}", file=sys.stderr)
    try:
        saved_at, results = time.monotonic(), run.execute(args.concurrency, args.max_failures)
        # A log gets a line of progress now and then, and a terminal a live bar.
        interval = 0.1 if sys.stderr.isatty() else SAVE_SECONDS
        for _ in tqdm(results, args.set, len(samples), leave=False, mininterval=interval):
            if time.monotonic() - saved_at >= SAVE_SECONDS:
                report.save(output)
                saved_at = time.monotonic()
    except KeyboardInterrupt:
        raise SystemExit(ExitStatus.INCOMPLETE) from None
    finally:
        report.save(output)
        encoding = sys.stdout.encoding  # which may have no Chinese
        print(f"\n{report.summary()}".encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
        print(f"Wrote {output}", file=sys.stderr)
        status, reason = report.verdict()
        if reason:
            print(f"omni-ray: {reason}", file=sys.stderr)
    if status is not ExitStatus.PASSED:
        sys.exit(status)


def _asr(args: Namespace) -> Prepared:
    from omni_ray.cli.eval.asr.layouts import read_utterances

    samples = _limited(in_language(read_utterances(args.folder), args.language), args)
    model = _served_model(args, "transcribe")

    from omni_ray.cli.eval.asr.evaluation import AsrEvaluation, read_spellings

    spellings = read_spellings(args.spellings) if args.spellings else None
    return AsrEvaluation(model, args.threshold, spellings), samples


def _seed_tts(args: Namespace) -> Prepared:
    from omni_ray.cli.eval.seed_tts.layout import read_sentences

    sentences = read_sentences(args.folder, needs_prompts=args.voice is None)
    samples = _limited(in_language(sentences, args.language), args)
    model = _served_model(args, "speak")

    from omni_ray.cli.eval.seed_tts.evaluation import SeedTtsEvaluation
    from omni_ray.cli.eval.seed_tts.judges import Judge, LocalJudge, RemoteJudge
    from omni_ray.cli.eval.seed_tts.similarity import SpeakerSimilarity

    judge: Judge
    if args.judge_url:
        # The key of the server under test goes to no other.
        is_same_server = urlsplit(args.judge_url)[:2] == urlsplit(args.url)[:2]
        key = os.environ.get("OMNI_RAY_JUDGE_API_KEY", None if is_same_server else "")
        judge = RemoteJudge(Client(args.judge_url, args.timeout, key=key), args.judge_model)
    else:
        judge = LocalJudge(args.judge_model, {sample.language for sample in samples})
    if args.save_audio:
        args.save_audio.mkdir(parents=True, exist_ok=True)
    evaluation = SeedTtsEvaluation(
        model,
        judge,
        similarity=SpeakerSimilarity(args.speaker_encoder) if args.voice is None else None,
        voice=args.voice,
        threshold=args.threshold,
        min_similarity=args.min_similarity,
        audio_folder=args.save_audio,
    )
    return evaluation, samples


def _daily_omni(args: Namespace) -> Prepared:
    from omni_ray.cli.eval.daily_omni.evaluation import DailyOmniEvaluation
    from omni_ray.cli.eval.daily_omni.layout import read_questions
    from omni_ray.cli.eval.daily_omni.media import Media

    media = Media(args.media)
    samples = _limited(read_questions(args.folder, media), args)
    model = _served_model(args, "chat")
    return DailyOmniEvaluation(model, media, args.threshold, args.system, args.max_tokens), samples


def _limited(samples: Sequence[Any], args: Namespace) -> Sequence[Any]:
    return spread(samples, args.limit or len(samples))


def _served_model(args: Namespace, task: str) -> ServedModel:
    client = Client(args.url, args.timeout)
    return ServedModel(client, choose_model(client, task, args.model), args.extra)


def _settings(args: Namespace) -> dict[str, Any]:
    """The flags, to repeat the run with. A URL loses any password."""
    flags = {name: value for name, value in vars(args).items() if name != "run"}
    for name in ("url", "judge_url"):
        if flags.get(name):
            url = urlsplit(flags[name])
            flags[name] = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    return {"version": __version__, "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"), **flags}
