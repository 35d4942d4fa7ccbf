"""Sums up the callers' trials: verdicts, delays, and the rates of false turn-taking."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from omni_ray.cli.bench.callers.trial import Behaviour, Delay, Trial, Verdict

TURNS = (Behaviour.FINISHED, Behaviour.PAUSE)
DISTURBANCES = (Behaviour.BACKCHANNEL, Behaviour.NOISE, Behaviour.ECHO)
UNSCORED = (Verdict.VOID, Verdict.ERROR)


@dataclass(frozen=True)
class Percentiles:
    count: int
    p50: float
    p95: float


@dataclass(frozen=True)
class Score:
    behaviour: Behaviour
    scored: int  # the trials that were neither void nor ended by an error
    verdicts: dict[Verdict, int]
    delays: dict[Delay, Percentiles]
    trials: list[Trial]


@dataclass(frozen=True)
class Rate:
    count: int
    of: int


@dataclass(frozen=True)
class Totals:
    false_turn_ends: Rate
    false_interruptions: Rate
    false_interruptions_resumed: Rate
    false_interruptions_lost: Rate
    missed_interruptions: Rate


def score(behaviour: Behaviour, trials: list[Trial]) -> Score:
    delays = {}
    for delay in Delay:
        if values := [value for trial in trials for value in trial.delays.get(delay, ())]:
            delays[delay] = Percentiles(len(values), *map(float, np.percentile(values, [50, 95])))
    scored = sum(trial.verdict not in UNSCORED for trial in trials)
    return Score(behaviour, scored, dict(Counter(t.verdict for t in trials)), delays, trials)


def totals(scores: Sequence[Score]) -> Totals:
    def rate(behaviours: Collection[Behaviour], *verdicts: Verdict) -> Rate:
        chosen = [score for score in scores if score.behaviour in behaviours]
        count = sum(score.verdicts.get(verdict, 0) for score in chosen for verdict in verdicts)
        return Rate(count, sum(score.scored for score in chosen))

    return Totals(
        rate(TURNS, Verdict.FALSE_TURN_END),
        rate(DISTURBANCES, Verdict.RESUMED, Verdict.LOST),
        rate(DISTURBANCES, Verdict.RESUMED),
        rate(DISTURBANCES, Verdict.LOST),
        rate([Behaviour.INTERRUPTION], Verdict.MISSED),
    )
