"""What a late turn of a Realtime call costs against an early one, on the default LLM.

It runs in this process, on one thread, and counts CPU seconds. The turns are typed and the replies
are text, since transcription and speech see one turn only.
"""

import argparse
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import astuple, dataclass
from itertools import cycle, islice

from starlette.testclient import TestClient, WebSocketTestSession

from omni_ray.api.app import create_app
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.cli.bench.material import QUESTIONS, SENTENCES
from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.runtime.metrics import PREFILL_TOKENS, Metric

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPLY_TOKENS = 20  # at most
EARLY, MEDIAN_OF = 10, 5  # turns
ROWS = (
    "Prompt tokens",
    "Tokens prefilled",
    "CPU ms to the first text",
    "CPU ms for each later token",
    "CPU ms in all",
)


@dataclass(frozen=True)
class TurnCost:
    """In the order of `ROWS`."""

    prompt_tokens: int
    prefilled: float
    first_text_ms: float
    token_ms: float
    total_ms: float


class PrefillCounter:
    """A `Metrics` that adds up the prompt tokens that were computed."""

    tokens = 0.0

    def record(self, metric: Metric, value: float, **labels: str) -> None:
        if metric == PREFILL_TOKENS:
            self.tokens += value


def take_turn(socket: WebSocketTestSession, text: str, counter: PrefillCounter) -> TurnCost:
    counter.tokens, started = 0, time.process_time()
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    socket.send_json({"type": "conversation.item.create", "item": item})
    socket.send_json({"type": "response.create", "response": {"max_output_tokens": REPLY_TOKENS}})
    first_text = None
    while (event := socket.receive_json())["type"] != "response.done":
        if event["type"] == "error":
            raise RuntimeError(event["error"]["message"])
        if event["type"] == "response.output_text.delta":
            first_text = first_text or time.process_time()
    ended, usage = time.process_time(), event["response"]["usage"]
    first_text = first_text or ended
    return TurnCost(
        usage["input_tokens"],
        counter.tokens,
        1000 * (first_text - started),
        1000 * (ended - first_text) / max(usage["output_tokens"] - 1, 1),
        1000 * (ended - started),
    )


def hold_call(turns: int) -> list[TurnCost]:
    args, counter = Args.model_validate({"llm": {"model": MODEL, "threads": 1}}), PrefillCounter()
    app = create_app(Service(load_pipeline(args, counter), args, Signer("benchmark")))
    texts, costs = cycle(map(" ".join, zip(SENTENCES, QUESTIONS, strict=False))), list[TurnCost]()
    # As it hangs up, Starlette's client cancels the app, which may still be closing the session.
    with suppress(CancelledError), TestClient(app).websocket_connect("/v1/realtime") as socket:
        costs += [take_turn(socket, text, counter) for text in islice(texts, turns)]
    return costs


def medians(costs: Sequence[TurnCost], turn: int) -> list[float]:
    """Of each field, over the few turns that end with this one."""
    fields = zip(*map(astuple, costs[turn - MEDIAN_OF : turn]), strict=True)
    return [statistics.median(values) for values in fields]


def summary(costs: Sequence[TurnCost]) -> str:
    seconds = sum(cost.total_ms for cost in costs) / 1000
    tokens = sum(cost.prefilled for cost in costs)
    return f"{seconds:.1f} CPU seconds and {tokens:.0f} prefilled tokens"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100, help="the call's length")
    parser.add_argument("--late", type=int, default=100, help="the turn to compare with the tenth")
    options = parser.parse_args()
    if not EARLY <= options.late <= options.turns:
        parser.error(f"--late must be from {EARLY} to --turns")
    costs = hold_call(options.turns)
    print(f"| Measure | Turn {EARLY} | Turn {options.late} | Ratio |\n|---|---|---|---|")
    for row in zip(ROWS, medians(costs, EARLY), medians(costs, options.late), strict=True):
        name, early, late = row
        print(f"| {name} | {early:.0f} | {late:.0f} | {late / early:.1f} |")
    print()
    for turns in sorted({options.late, options.turns}):
        print(f"{turns} turns took {summary(costs[:turns])}.")
    number, worst = max(enumerate(costs, 1), key=lambda turn: turn[1].total_ms)
    print(f"The slowest, turn {number}, took {summary([worst])}.")


if __name__ == "__main__":
    main()
