"""The measurements of `make bench`.

A machine's speed drifts, so the systems take short turns, and each figure covers all its turns.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from benchmarks.baselines import FasterWhisper, PackageChain, PiperPackage, files, speech_package
from benchmarks.fairness import new_text
from benchmarks.peers import WHISPER_FLAGS, Peer, llama_flags
from benchmarks.results import Result
from benchmarks.server import Server, default_args, default_server
from omni_ray.checkpoint import Checkpoint
from omni_ray.cli.bench import material
from omni_ray.cli.bench.load import GAP, LoadRun, run_clients
from omni_ray.cli.bench.material import SENTENCES, STORIES, Clip
from omni_ray.cli.bench.requests import Outcome, Requests
from omni_ray.cli.client import Client
from omni_ray.cli.reference_models import ASR_RATE, wav
from omni_ray.config import Args
from omni_ray.runtime.threads import default_threads
from omni_ray.text.wer import error_rate

CLIENTS, TURNS = 8, 3
LONG_PROMPT, TEMPLATE_TOKENS = 7500, 30
WER_MARGIN = 0.005
Send = Callable[[Any], Outcome]


@dataclass(frozen=True)
class Workload:
    """How much each row sends in all."""

    questions: int
    sentences: int
    clips: int
    file_seconds: int
    files: int
    stories: int  # for each client
    tokens: int  # in a story
    long_prompts: int


FULL = Workload(12, 72, 64, file_seconds=240, files=2, stories=9, tokens=64, long_prompts=2)
BRIEF = Workload(3, 9, 9, file_seconds=120, files=1, stories=3, tokens=32, long_prompts=1)


def in_turn(
    title: str, systems: Mapping[str, tuple[Send, int]], turns: Sequence[Sequence[Any]], **load: Any
) -> dict[str, LoadRun]:
    """Run the systems in turns. Each is a function that sends an item, and its concurrency."""
    runs = defaultdict(list)
    for items in tqdm(turns, desc=title, leave=False):
        for name, (send, clients) in systems.items():
            runs[name].append(run := run_clients(send, items, clients, **load))
            if errors := [outcome.error for outcome in run.outcomes if outcome.error]:
                raise SystemExit(f"{title}, {name}: {errors[0]}")
    return {
        name: LoadRun([o for run in own for o in run.outcomes], sum(run.seconds for run in own))
        for name, own in runs.items()
    }


def warm_up(systems: Mapping[str, tuple[Send, int]], item: Any) -> None:
    for send, _ in systems.values():
        send(item)


def repeated(items: Sequence[Any], count: int) -> list[Any]:
    return [items[n % len(items)] for n in range(count)]


def dealt(items: Sequence[Any]) -> list[Sequence[Any]]:
    """The items in `TURNS` even parts."""
    return [items[n::TURNS] for n in range(min(TURNS, len(items)))]


def first(run: LoadRun) -> float:
    return statistics.median(outcome.first or 0 for outcome in run.outcomes)


def audio_rate(run: LoadRun) -> float:
    return sum(outcome.seconds for outcome in run.outcomes) / run.seconds


def token_rate(run: LoadRun) -> float:
    return sum(outcome.tokens for outcome in run.outcomes) / run.seconds


def wer(run: LoadRun) -> float:
    return error_rate(outcome.wer_case for outcome in run.outcomes)


def requests_to(url: object) -> Requests:
    models = dict.fromkeys(("speak", "transcribe", "chat"), "")
    return Requests(Client(str(url)), models, extra={"seed": 1})


@dataclass(frozen=True)
class Comparison:
    """Each public method measures one part, and runs its peers only for as long as it needs."""

    server: Server
    config: str
    clips: list[Clip]
    workload: Workload
    llama: Peer | None
    whisper: Peer | None

    def chat(self) -> Iterator[Result]:
        if not self.llama:
            print("Skipping chat, which needs --llama-server", file=sys.stderr)
            return
        with self.llama.serving(*llama_flags(CLIENTS, 1024)) as url:
            ours, theirs = (self._chat(it) for it in (self.server.client.base_url, url))
            for clients, bound in ((1, 1.2), (CLIENTS, 1.5)):
                systems = {"ours": (ours, clients), "theirs": (theirs, clients)}
                warm_up(systems, "Hi")
                count = self.workload.stories * max(clients, 2)
                runs = in_turn("chat", systems, dealt(repeated(STORIES, count)))
                own, other = map(token_rate, runs.values())
                measure = "Chat, one client" if clients == 1 else f"Chat, {clients} clients"
                form = "{:.3g} tokens/s"
                yield Result(measure, form, own, "llama-server", other, bound, "at least")

    def long_prompt(self) -> Iterator[Result]:
        if not self.llama:
            print("Skipping long_prompt, which needs --llama-server", file=sys.stderr)
            return
        texts = [new_text(LONG_PROMPT - TEMPLATE_TOKENS) for _ in range(self.workload.long_prompts)]
        own_chat, growth = self._chat(self.server.client.base_url, tokens=1), list[float]()

        def watched(text: str) -> Outcome:
            with self.server.memory_growth(growth):
                return own_chat(text)

        with self.llama.serving(*llama_flags(1, 8192)) as url:
            systems = {"ours": (watched, 1), "theirs": (self._chat(url, tokens=1), 1)}
            warm_up(systems, "Hi")
            runs = in_turn("long prompts", systems, [[text] for text in texts])
        ours, theirs = map(first, runs.values())
        measure = f"A prompt of {LONG_PROMPT:,} tokens"
        yield Result(measure, "{:.1f} s", ours, "llama-server", theirs, 1, "at most")
        kv_cache = LONG_PROMPT * self._kv_bytes_per_token() / 1e9
        measure, against = "Memory for that prompt", "its KV cache, in float32"
        yield Result(measure, "{:.2f} GB", max(growth), against, kv_cache, 1.5, "at most")

    def transcription(self) -> Iterator[Result]:
        fitting = material.lasting(self.clips, material.CLIP_SECONDS)
        # As WAV, which is all that whisper-server is sure to read.
        clips = [
            replace(clip, name="clip.wav", data=wav(clip.audio, ASR_RATE))
            for clip in material.spread(fitting, self.workload.clips)
        ]
        package = FasterWhisper(self._args.roles["asr"].model, concurrent=True)
        senders = {"ours": self._ours.transcription, "faster-whisper": package.transcription}
        with ExitStack() as stack:
            if self.whisper:
                url = stack.enter_context(self.whisper.serving(*WHISPER_FLAGS))
                senders["whisper-server"] = requests_to(url).transcription
            systems = {name: (send, CLIENTS) for name, send in senders.items()}
            warm_up(systems, clips[0])
            runs = in_turn("short clips", systems, dealt(clips))
        ours, measure = runs.pop("ours"), f"Short clips, {CLIENTS} clients"
        for name, run in runs.items():
            own, other, bound = audio_rate(ours), audio_rate(run), 2 if "faster" in name else 4.4
            yield Result(measure, "{:.1f} s/s", own, name, other, bound, "at least")
        yield _errors(f"Word error rate, those {len(clips)} clips", ours, runs)

    def long_file(self) -> Iterator[Result]:
        recording = spliced(self.clips, self.workload.file_seconds)
        package = FasterWhisper(self._args.roles["asr"].model)
        systems: dict[str, tuple[Send, int]] = {
            "ours": (self._ours.transcription, 1),
            "faster-whisper": (package.transcription, 1),
            "faster-whisper, batched": (package.batched_transcription, 1),
        }
        warm_up(systems, self.clips[0])
        runs = in_turn("long file", systems, [[recording]] * self.workload.files)
        ours, measure = runs.pop("ours"), f"One file of {recording.seconds / 60:.0f} minutes"
        own = audio_rate(ours)
        for name, run in runs.items():
            yield Result(measure, "{:.1f} s/s", own, name, audio_rate(run), 2, "at least")
        yield _errors("Word error rate, that file", ours, runs)

    def speech(self) -> Iterator[Result]:
        package, voice = speech_package(self._args)
        speak, name = replace(self._ours, voice=voice).speech, package.name
        texts = repeated(SENTENCES, self.workload.sentences)
        alone = {"ours": (speak, 1), "theirs": (package.speech, 1)}
        warm_up(alone, texts[0])
        runs = in_turn("speech", alone, [[text] for text in texts[: 3 * len(SENTENCES)]])
        ours, theirs = map(first, runs.values())
        bound = 0.3 if name == "Piper" else 0.5
        yield Result("Text to first audio", "{:.3f} s", ours, name, theirs, bound, "at most")
        yield _gaps("Streams with a gap, one client", runs["ours"])
        crowd = {system: (send, CLIENTS) for system, (send, _) in alone.items()}
        crowd["queued"] = alone["theirs"]
        if isinstance(package, PiperPackage):
            crowd["Piper, a thread each"] = package.on_one_thread().speech, default_threads()
        runs = in_turn("speech", crowd, dealt(texts))
        rates = {system: audio_rate(run) for system, run in runs.items()}
        capacity, best = rates.pop("ours"), max(rates.pop("theirs"), rates.pop("queued"))
        measure = f"Speech, {CLIENTS} clients"
        for against, rate in {name: best, **rates}.items():
            yield Result(measure, "{:.1f} s/s", capacity, against, rate, 1.2, "at least")
        # Audio seconds a second are also the listeners that it could keep supplied.
        listeners = max(int(0.8 * capacity), 1)
        systems, texts = {"ours": (speak, listeners)}, repeated(SENTENCES, 4 * listeners)
        (run,) = in_turn("listeners", systems, [texts], stagger=5, listen=True).values()
        yield _gaps(f"Streams with a gap, {listeners} listeners (80% of that)", run)

    def conversation(self) -> Iterator[Result]:
        clips = material.spread(material.questions(self.clips), self.workload.questions)
        turns = [[clip] for clip in clips]
        systems = {"ours": (self._ours.conversation, 1)}
        systems["chain"] = PackageChain(self._args).conversation, 1
        warm_up(systems, clips[0])
        ours, chain = map(first, in_turn("questions", systems, turns).values())
        measure = "Spoken question to first audio"
        yield Result(measure, "{:.2f} s", ours, "the packages", chain, 0.25, "at most")
        del systems["chain"]
        with default_server(ray=False, config=self.config) as whole:
            systems["whole"] = requests_to(whole.client.base_url).conversation, 1
            run_clients(systems["whole"][0], clips, 1)  # so that both have cached the prompts
            runs = in_turn("whole turns", systems, turns * 2)
        ours, alone = (statistics.mean(o.total for o in run.outcomes) for run in runs.values())
        yield Result("A whole turn", "{:.2f} s", ours, "without Ray", alone, 1.05, "at most")

    @property
    def _args(self) -> Args:
        return default_args(self.config)

    @property
    def _ours(self) -> Requests:
        return requests_to(self.server.client.base_url)

    def _chat(self, url: object, tokens: int | None = None) -> Send:
        extra = {"seed": 1, "chat_template_kwargs": {"enable_thinking": False}}
        most = tokens or self.workload.tokens
        return replace(requests_to(url), max_tokens=most, extra=extra).chat

    def _kv_bytes_per_token(self) -> int:
        folder = files("llm", self._args.roles["llm"].model)
        config = Checkpoint.locate(str(folder)).json("config.json")
        head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        values: int = 2 * config["num_hidden_layers"] * config["num_key_value_heads"] * head
        return values * np.dtype(np.float32).itemsize


def spliced(clips: list[Clip], seconds: int) -> Clip:
    """One recording of about this length, from the clips in the folder's first language."""
    language, pause = clips[0].language, np.zeros(ASR_RATE // 2, np.float32)
    own = [clip for clip in clips if clip.language == language]
    fitting, chosen = material.lasting(own, material.CLIP_SECONDS), list[Clip]()
    while sum(clip.seconds + 0.5 for clip in chosen) < seconds:
        chosen.append(fitting[len(chosen) % len(fitting)])
    audio = np.concatenate([part for clip in chosen for part in (clip.audio, pause)])
    text = " ".join(clip.text for clip in chosen)
    return Clip("long.wav", wav(audio, ASR_RATE), text, language, audio)


def _gaps(measure: str, run: LoadRun) -> Result:
    share = statistics.mean(outcome.stall > GAP for outcome in run.outcomes)
    return Result(measure, "{:.0%}", share, "", 0, 0, "points")


def _errors(measure: str, ours: LoadRun, others: Mapping[str, LoadRun]) -> Result:
    """Against the peer that made the fewest."""
    name = min(others, key=lambda it: wer(others[it]))
    return Result(measure, "{:.1%}", wer(ours), name, wer(others[name]), WER_MARGIN, "points")
