"""Runs each task at each concurrency, and saves the results after each."""

import math
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

from tqdm import tqdm

from omni_ray import __version__
from omni_ray.cli import reference_models
from omni_ray.cli.bench import material, report
from omni_ray.cli.bench.callers.run import Callers
from omni_ray.cli.bench.callers.scores import Score, score
from omni_ray.cli.bench.callers.sounds import Sounds, read_noise
from omni_ray.cli.bench.callers.trial import Behaviour
from omni_ray.cli.bench.live import live_call
from omni_ray.cli.bench.load import LoadRun, Row, attempt, run_clients, summarise
from omni_ray.cli.bench.requests import Requests
from omni_ray.cli.client import Client
from omni_ray.errors import OmniError
from omni_ray.media.raw import RawFormat, unpack

USUAL_MODELS = {"speak": "tts-1", "transcribe": "whisper-1", "chat": "gpt-audio"}
REQUESTS_A_CLIENT, FEWEST_REQUESTS = 4, 16
JUDGED = 16  # replies in each row, as transcribing takes time


def bench(args: Namespace) -> None:
    client = Client(args.url, args.timeout)
    clips = material.read_folder(args.audio) if args.audio else None
    behaviours, noise = _behaviours(args), read_noise(args.noise) if args.noise else None
    form = cast(RawFormat, f"audio/{args.audio_format}")
    named = {"speak": args.speech_model, "transcribe": args.transcription_model}
    named["chat"] = args.chat_model
    listed = client.models()
    models = {task: name or _model_for(task, listed) for task, name in named.items()}
    requests = Requests(client, models, args.voice, args.sample_rate, args.max_tokens, args.extra)
    folder = _new_folder(args.output)
    kept = ("requests", "stagger", "listen", "voice", "sample_rate", "max_tokens", "extra")
    settings = {"version": __version__, "models": models, **{k: vars(args)[k] for k in kept}}
    host = urlsplit(args.url).netloc.rpartition("@")[2]  # without any password
    settings |= {"server": host, "audio": args.audio and str(args.audio)}
    settings |= {"audio_format": args.audio_format, "turn_detection": args.turn_detection}
    call = partial(live_call, requests, form=form, turn_detection=args.turn_detection)
    rows: list[Row] = []
    for task in dict.fromkeys(args.tasks):
        send = call if task == "realtime" else getattr(requests, task)
        try:
            items = _items(task, clips, args.requests or FEWEST_REQUESTS)
            problem = attempt(send, items[0]).error  # it also warms the server up
        except OmniError as error:
            problem = error.message
        if problem:
            print(f"Skipping {task}: {problem}", file=sys.stderr)
            continue
        for clients in args.concurrency:
            # Whole rounds of the same items, so that rows can be compared.
            rounds = math.ceil(max(REQUESTS_A_CLIENT * clients, FEWEST_REQUESTS) / len(items))
            count = args.requests or rounds * len(items)
            chosen = list(islice(cycle(items), max(count, clients)))
            with tqdm(total=len(chosen), desc=f"{task}, {clients} at once", leave=False) as bar:
                run = run_clients(send, chosen, clients, args.stagger, args.listen, bar.update)
            args.judge = args.judge and _transcribe_replies(run)
            rows.append(row := summarise(task, clients, run))
            report.write(folder, rows, settings)
            print(report.table(rows) if len(rows) == 1 else report.line(row), flush=True)
            for problem, times in row.errors.items():
                print(f"{times} failed: {problem}", file=sys.stderr)
    if not rows:
        raise OmniError("the server did none of the tasks")
    if behaviours and any(row.task == "realtime" for row in rows):
        detection = args.turn_detection or "semantic_vad"
        settings |= {"callers_turn_detection": detection, "noise": args.noise and str(args.noise)}
        callers, scores = Callers(requests, Sounds(clips, noise), form, detection), []
        for result in _score_callers(callers, behaviours, args.trials):
            scores.append(result)
            report.write(folder, rows, settings, scores)
        if scores:
            print(f"\n{report.callers_table(scores)}")
    print(f"Wrote results.md, results.json and results.png in {folder}", file=sys.stderr)


def _behaviours(args: Namespace) -> list[Behaviour]:
    """The callers take minutes, so by default they run only if `realtime` is the one task."""
    names = args.behaviours or ["all" if set(args.tasks) == {"realtime"} else "none"]
    chosen = [behaviour for behaviour in Behaviour if behaviour in names or "all" in names]
    if chosen and "realtime" not in args.tasks:
        raise OmniError("--behaviours needs `realtime` among the --tasks")
    if args.noise and Behaviour.NOISE not in chosen:
        raise OmniError("--noise needs `noise` among the --behaviours")
    return chosen


def _score_callers(callers: Callers, behaviours: list[Behaviour], count: int) -> Iterator[Score]:
    for behaviour in behaviours:
        try:
            trials = list(tqdm(callers.trials(behaviour, count), behaviour, count, leave=False))
        except OmniError as error:
            print(f"Skipping {behaviour}: {error.message}", file=sys.stderr)
            continue
        for problem, times in Counter(trial.error for trial in trials if trial.error).items():
            print(f"{times} failed: {problem}", file=sys.stderr)
        yield score(behaviour, trials)


def _model_for(task: str, listed: Sequence[dict[str, Any]]) -> str:
    """Pick a task's model. omni-ray lists each model's tasks; most other servers have only one."""
    able = [model for model in listed if task in (model.get("tasks") or ())] or listed
    return str(able[0].get("id")) if len(able) == 1 else USUAL_MODELS[task]


def _new_folder(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.glob("results.*")):  # an earlier run's
        return _new_folder(folder / time.strftime("run-%Y%m%d-%H%M%S"))
    return folder


def _items(task: str, clips: list[material.Clip] | None, most: int) -> Sequence[Any]:
    if task in ("speech", "chat"):
        return material.spread(material.SENTENCES if task == "speech" else material.STORIES, most)
    if clips is None:
        texts = material.SENTENCES if task == "transcription" else material.QUESTIONS
        return material.spoken(tuple(material.spread(texts, most)))
    if task == "transcription":
        return material.spread(material.lasting(clips, material.CLIP_SECONDS), most)
    return material.spread(material.questions(clips), most)


def _transcribe_replies(run: LoadRun) -> bool:
    """Transcribes speech once the clock has stopped, with one model for every server."""
    spoken = [outcome for outcome in run.served if outcome.pcm][:JUDGED]
    try:
        for outcome in tqdm(spoken, desc="listening", leave=False, disable=not spoken):
            audio = unpack(bytes(outcome.pcm))
            outcome.transcript = reference_models.transcribe(audio, outcome.rate)
    except OmniError as error:
        print(f"Speech gets no WER: {error}", file=sys.stderr)
        return False
    return True
