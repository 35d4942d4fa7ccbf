"""The default config beside two baselines, on the same weights and audio.

A machine's speed drifts, so the systems take short turns, and each figure covers all its turns.
"""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tqdm import tqdm

from benchmarks.baselines import Plain, Tuned
from benchmarks.server import Server, default_server
from omni_ray.cli.bench import material
from omni_ray.cli.bench.load import GAP, LoadRun, run_clients
from omni_ray.cli.bench.material import SENTENCES, STORIES, Clip
from omni_ray.cli.bench.requests import Outcome, Requests
from omni_ray.cli.client import Client
from omni_ray.text.wer import error_rate

CLIENTS, QUESTIONS, TURNS = 8, 12, 3
Send = Callable[[Any], Outcome]


@dataclass(frozen=True)
class Result:
    """One row of the comparison, with its target."""

    measure: str
    form: str
    ours: float
    against: str
    theirs: float
    bound: float
    test: str  # how ours stands to theirs
    plain: float | None = None

    @property
    def score(self) -> float:
        return self.ours - self.theirs if self.test == "points" else self.ours / self.theirs

    @property
    def met(self) -> bool:
        return self.score >= self.bound if self.test == "at least" else self.score <= self.bound

    def line(self) -> str:
        score, target = f"{self.score:.2f}×", f"{self.test} {self.bound:g}×"
        if self.test == "points":
            score, target = f"{self.score * 100:+.1f} points", f"at most {self.bound * 100:+g}"
        ours, theirs = self.form.format(self.ours), self.form.format(self.theirs)
        theirs = f"{theirs} ({self.against})"
        if not self.against:
            theirs, score, target = "", "", "none"
        plain = "" if self.plain is None else self.form.format(self.plain)
        cells = self.measure, ours, theirs, plain, score, target
        return f"| {' | '.join(cells)} | {'yes' if self.met else 'no'} |"


def in_turn(
    title: str, systems: Mapping[str, tuple[Send, int]], turns: Sequence[Sequence[Any]], **load: Any
) -> dict[str, LoadRun]:
    """Run the systems in turns. Each is a function that sends an item, and its concurrency."""
    runs = defaultdict(list)
    for send, _ in systems.values():
        send(turns[0][0])
    for items in tqdm(turns, desc=title, leave=False):
        for name, (send, clients) in systems.items():
            runs[name].append(run := run_clients(send, items, clients, **load))
            if errors := [outcome.error for outcome in run.outcomes if outcome.error]:
                raise SystemExit(f"{title}, {name}: {errors[0]}")
    return {
        name: LoadRun([o for run in own for o in run.outcomes], sum(run.seconds for run in own))
        for name, own in runs.items()
    }


def first(run: LoadRun) -> float:
    return statistics.median(outcome.first or 0 for outcome in run.outcomes)


def audio_rate(run: LoadRun) -> float:
    return sum(outcome.seconds for outcome in run.outcomes) / run.seconds


class Comparison:
    """Each public method measures one part. `whole` is the same API in one process."""

    def __init__(self, served: Server, whole: Server, clips: list[Clip]) -> None:
        models = dict.fromkeys(("speak", "transcribe", "chat"), "")
        self.ours, self.whole = (
            Requests(Client(str(server.client.base_url)), models, extra={"seed": 1})
            for server in (served, whole)
        )
        self.tuned, self.plain, self.clips = Tuned(), Plain(), clips

    def conversation(self) -> Iterator[Result]:
        turns = [[clip] for clip in material.spread(material.questions(self.clips), QUESTIONS)]
        systems: dict[str, Any] = {"ours": self.ours, "whole": self.whole}
        systems |= {"tuned": self.tuned, "plain": self.plain}
        runs = in_turn("questions", {n: (s.conversation, 1) for n, s in systems.items()}, turns)
        ours, _, tuned, plain = map(first, runs.values())
        measure = "Spoken question to first audio"
        yield Result(measure, "{:.2f} s", ours, "tuned", tuned, 0.5, "at most", plain)
        pair = {name: (systems[name].conversation, 1) for name in ("whole", "ours")}
        again = in_turn("whole turns", pair, turns)
        whole, ours = (
            statistics.mean(o.total for r in (runs, again) for o in r[n].outcomes) for n in pair
        )
        yield Result("A whole turn", "{:.2f} s", ours, "in one process", whole, 1.1, "at most")

    def speech(self) -> Iterator[Result]:
        alone = {"ours": (self.ours.speech, 1), "piper": (self.tuned.speech, 1)}
        ours, piper = in_turn("speech", alone, [[text] for text in SENTENCES * TURNS]).values()
        measure = "Text to first audio"
        yield Result(measure, "{:.3f} s", first(ours), "Piper", first(piper), 0.4, "at most")
        crowd = {name: (send, CLIENTS) for name, (send, _) in alone.items()}
        runs = in_turn("speech", crowd | {"queued": alone["piper"]}, [SENTENCES * 3] * TURNS)
        capacity, *others = map(audio_rate, runs.values())
        measure = f"Speech, {CLIENTS} clients"
        yield Result(measure, "{:.1f} s/s", capacity, "Piper", max(others), 0.9, "at least")
        # Audio seconds a second are also the listeners that it could keep supplied.
        listeners = max(int(0.8 * capacity), 1)
        texts = [SENTENCES[n % len(SENTENCES)] for n in range(6 * listeners)]
        systems = {"ours": (self.ours.speech, listeners)}
        (run,) = in_turn("listeners", systems, [texts], stagger=1, listen=True).values()
        gaps = sum(outcome.stall > GAP for outcome in run.outcomes) / len(texts)
        measure = f"Streams with a gap, {listeners} listeners (80% of that)"
        yield Result(measure, "{:.0%}", gaps, "", 0, 0, "points")

    def transcription(self) -> Iterator[Result]:
        clips = material.lasting(self.clips, material.CLIP_SECONDS)
        systems = {
            "ours": (self.ours.transcription, CLIENTS),
            "tuned": (self.tuned.transcription, CLIENTS),
            "plain": (self.plain.transcription, 1),
        }
        turns = [clips[n::TURNS] for n in range(min(TURNS, len(clips)))]
        runs = in_turn("transcription", systems, turns).values()
        ours, tuned, plain = map(audio_rate, runs)
        measure = f"Transcription, {CLIENTS} clients"
        yield Result(measure, "{:.1f} s/s", ours, "tuned", tuned, 2, "at least", plain)
        ours, tuned, plain = (error_rate(o.wer_case for o in run.outcomes) for run in runs)
        measure = f"Word error rate, those {len(clips)} clips"
        yield Result(measure, "{:.1%}", ours, "tuned", tuned, 0.01, "points", plain)

    def chat(self) -> Iterator[Result]:
        rates = defaultdict(list)
        for _ in range(TURNS):
            for clients, texts in ((1, STORIES[:3]), (CLIENTS, STORIES * 4)):
                systems = {"ours": (self.ours.chat, clients)}
                (run,) = in_turn("chat", systems, [texts], stagger=1).values()
                rates[clients].append(sum(o.tokens for o in run.outcomes) / run.seconds)
        alone, crowd = map(statistics.mean, rates.values())
        measure = f"Chat, {CLIENTS} clients arriving over 1 s"
        yield Result(measure, "{:.0f} tokens/s", crowd, "one client", alone, 1.7, "at least")


def plot(results: Sequence[Result]) -> Figure:
    shown = [result for result in results if result.test != "points"]
    rows = (len(shown) + 1) // 2
    figure = Figure((10, 0.6 + 1.4 * rows), layout="constrained")
    for number, result in enumerate(shown, 1):
        bars = {"omni-ray": result.ours, result.against: result.theirs}
        bars |= {"plain": result.plain} if result.plain else {}
        axes = figure.add_subplot(rows, 2, number)
        drawn = axes.barh(list(bars), list(bars.values()), color=["C0", "0.6", "0.8"])
        axes.bar_label(drawn, fmt=result.form, padding=3)
        better = "more" if result.test == "at least" else "less"
        axes.set_title(f"{result.measure} ({better} is better)", fontsize=10)
        axes.set(xticks=[], xlim=(0, 1.4 * max(bars.values())))
        axes.invert_yaxis()
    return figure


def main() -> None:
    parts = ["conversation", "speech", "transcription", "chat"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, with a manifest.jsonl")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--output", type=Path, default=Path("bench-results"))
    args = parser.parse_args()
    clips, results = material.read_folder(args.folder), []
    args.output.mkdir(parents=True, exist_ok=True)
    head = f"| Measure | omni-ray | Against | Plain | Result | Target | Met |\n{'|---' * 7}|"
    with default_server() as served, default_server(ray=False) as whole:
        comparison = Comparison(served, whole, clips)
        print(head)
        for result in (result for part in args.only for result in getattr(comparison, part)()):
            results.append(result)
            print(result.line(), flush=True)
    lines = [head, *(result.line() for result in results), ""]
    (args.output / "comparison.md").write_text("\n".join(lines), "utf-8")
    (args.output / "comparison.json").write_text(json.dumps([*map(asdict, results)], indent=2))
    plot(results).savefig(args.output / "comparison.png", dpi=100)


if __name__ == "__main__":
    main()
