"""How often a pause ends a turn, and how soon a finished turn ends, with each kind of VAD."""

import argparse
import asyncio
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import mean

from tqdm import tqdm

from benchmarks.server import default_args
from benchmarks.turn_cases import TurnCase, recorded_cases, spoken_cases, vad_events
from omni_ray.api.realtime.conversation.client_items import start_transcribing
from omni_ray.api.realtime.conversation.history import History
from omni_ray.api.realtime.conversation.items import InputAudioPart
from omni_ray.api.realtime.input.end_of_turn import EndOfTurn, longest_silence_ms
from omni_ray.api.realtime.input.turns import PAUSE, milliseconds, samples
from omni_ray.api.realtime.jobs import AnyJob, start_job
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import Outbox
from omni_ray.api.schemas.session import TurnDetection
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.media.raw import RATES, RawFormat, pack, unpack
from omni_ray.media.resample import resampled
from omni_ray.media.vad import FRAME, SAMPLE_RATE
from omni_ray.pipeline import Job

PAUSES_MS = (600, 900, 1500)
TARGET_PAUSE_MS, MOST_ENDED, FEWEST_ON_TIME = 900, 0.1, 0.9
USUAL_MS = TurnDetection().silence_duration_ms
SMART_TURN_MS = 200  # after which Pipecat asks it
OURS = "`semantic_vad`"


@dataclass(frozen=True)
class Result:
    case: TurnCase
    waits: dict[str, int]  # the silence that each method needs, in milliseconds
    extra_ms: int  # by which the silence that the VAD finds is longer than the one inserted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, with a manifest.jsonl")
    parser.add_argument("--model", default=default_args().roles["asr"].model)
    parser.add_argument("--turn-detector", help="Smart Turn's hub id or folder, to compare")
    parser.add_argument("--format", choices=list(RATES), default="audio/pcm")
    parser.add_argument("--tuning", action="store_true", help="use the half that is for tuning")
    options = parser.parse_args()
    models = {"asr": options.model, "tts": default_args().tts}
    args = Args.model_validate({**models, "turn_detector": options.turn_detector})
    service = Service(load_pipeline(args), args, Signer("benchmark"))
    results = asyncio.run(run(service, options.folder, options.format, not options.tuning))
    report(results)
    english = [result for result in results if result.case.group == "English"]
    if english and not meets_targets(english):
        sys.exit(f"Over {MOST_ENDED:.0%} of pauses end, or under {FEWEST_ON_TIME:.0%} are on time")


async def run(service: Service, folder: Path, form: RawFormat, held_out: bool) -> list[Result]:
    cases = [case async for case in recorded_cases(folder, service.pipeline)]
    cases += [case async for case in spoken_cases(service.pipeline)]
    chosen = [case for case in cases if case.held_out == held_out]
    return [result for case in tqdm(chosen) if (result := await measure(service, case, form))]


async def measure(service: Service, case: TurnCase, form: RawFormat) -> Result | None:
    """Judges the case's own pause, as a session would. None if the VAD hears no speech first."""
    inserted_ms = max(PAUSES_MS)
    sent = pack(resampled(case.audio(inserted_ms / 1000), SAMPLE_RATE, RATES[form]), form)
    audio = resampled(unpack(sent, form), RATES[form], SAMPLE_RATE)
    events, middle = vad_events(audio), len(case.before) + samples(inserted_ms // 2)
    ends = [*(event.position for event in events), len(audio)]
    for event, (paused, resumed) in zip(events, pairwise(ends), strict=True):
        if event.kind == "paused" and paused <= middle < resumed:
            clip = pack(audio[max(events[0].position, 0) : paused])
            silence_ms = milliseconds(resumed - paused + (PAUSE - 1) * FRAME)
            return Result(case, await _waits(service, clip), silence_ms - inserted_ms)
    return None


async def _waits(service: Service, clip: bytes) -> dict[str, int]:
    plain = _state(replace(service, args=service.args.model_copy(update={"turn_detector": None})))
    draft, detection = start_transcribing(clip, plain.settings), TurnDetection(type="semantic_vad")
    assert draft.transcription
    await _run(draft.transcription, service)
    ours = EndOfTurn(plain, draft)
    waits = {"`server_vad`": USUAL_MS, OURS: ours.silence_ms(detection)}
    for eagerness in ("low", "high"):
        eager = detection.model_copy(update={"eagerness": eagerness})
        waits[f"{OURS}, {eagerness}"] = ours.silence_ms(eager)
    waits[f"{OURS}, from the text"] = EndOfTurn(plain, _text_only(draft)).silence_ms(detection)
    both = EndOfTurn(_state(service), draft)
    for job in both.jobs:
        await _run(job, service)
        is_finished = job.chunks[0].probability > 0.5
        waits[f"{OURS} with Smart Turn"] = both.silence_ms(detection)
        waits["Smart Turn alone"] = SMART_TURN_MS if is_finished else longest_silence_ms(detection)
    return {method: wait for method, wait in waits.items() if wait is not None}


def _state(service: Service) -> SessionState:
    outbox = Outbox()
    history = History(outbox, service.args.limits.text_characters)
    return SessionState(service, SessionSettings(service, {}), outbox, history, time.monotonic)


async def _run(job: AnyJob, service: Service) -> None:
    job.chunks = [chunk async for chunk in await start_job(job.request, service, Job())]
    job.done = True


def _text_only(draft: InputAudioPart) -> InputAudioPart:
    """As from an ASR model that gives no probabilities."""
    assert draft.transcription
    chunks = [replace(chunk, ending=None) for chunk in draft.transcription.chunks]
    return replace(draft, transcription=replace(draft.transcription, chunks=chunks))


def ended(results: Iterable[Result], method: str, pause_ms: int) -> list[bool]:
    """For each pause, whether it ends the turn."""
    return [r.waits[method] <= pause_ms + r.extra_ms for r in results if not r.case.finished]


def finished_waits(results: Iterable[Result], method: str) -> list[int]:
    return [result.waits[method] for result in results if result.case.finished]


def meets_targets(results: Sequence[Result]) -> bool:
    on_time = mean(wait <= USUAL_MS for wait in finished_waits(results, OURS))
    return mean(ended(results, OURS, TARGET_PAUSE_MS)) <= MOST_ENDED and on_time >= FEWEST_ON_TIME


def report(results: Sequence[Result]) -> None:
    heads = [f"Ended by {pause_ms / 1000} s" for pause_ms in PAUSES_MS]
    heads += ["Finished on time", "Sooner", "Mean wait"]
    for group in dict.fromkeys(result.case.group for result in results):
        own = [result for result in results if result.case.group == group]
        finished = sum(result.case.finished for result in own)
        print(f"\n{group}: {len(own) - finished} pauses, {finished} finished turns\n")
        print("| Method |", *(f"{head} |" for head in heads))
        print("|---" * (len(heads) + 1) + "|")
        for method in own[0].waits:
            waits = finished_waits(own, method)
            shares = [ended(own, method, pause_ms) for pause_ms in PAUSES_MS]
            shares += [[wait <= USUAL_MS for wait in waits], [wait < USUAL_MS for wait in waits]]
            cells = [f"{mean(flags):.0%}" if flags else "" for flags in shares]
            cells.append(f"{mean(waits):.0f} ms" if waits else "")
            print(f"| {method} |", *(f"{cell} |" for cell in cells))


if __name__ == "__main__":
    main()
