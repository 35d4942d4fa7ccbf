"""`omni-ray plan`: each stage's weights, cache and streams, before any weight is downloaded."""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from deployments.launch.fit import ApplicationPlan, Hardware
from deployments.launch.layouts import IMPORT_PATHS, find_config
from deployments.launch.preflight import open_application, read_config
from omni_ray.config import Limits
from omni_ray.errors import ConfigError
from omni_ray.models.plan import StagePlan, needs_of
from omni_ray.runtime import memory
from omni_ray.runtime.memory import CUDA_CONTEXT, GIB, MIB, gib
from omni_ray.stages import Runtime

HEADER = ("stage", "model", "GPUs", "weights", "working", "cache", "streams", "a stream's cache")
NUMBERS = slice(2, 7)  # the columns that align to the right


def main(name: str, layout: str | None, card: int | None) -> None:
    hardware = Hardware(card) if card else Hardware(memory.gpu_bytes(), memory.gpu_count() or None)
    config = read_config(find_config(name), {}, layout, hardware.card)
    ours = [app for app in config["applications"] if app["import_path"] in IMPORT_PATHS]
    if not ours:
        raise ConfigError(f"the config has no application whose import_path is {IMPORT_PATHS[0]}")
    for application in ours:
        args, models = open_application(application)
        is_for_cluster = any(
            (entry.get("ray_actor_options") or {}).get("label_selector")
            for entry in application.get("deployments") or ()
        )
        own = replace(hardware, count=None) if is_for_cluster else hardware
        plan = ApplicationPlan.of(application, models, own)
        if len(ours) > 1:
            print(f"Application {application.get('name', 'default')}")
        print(*report(plan, args.limits), sep="\n", flush=True)
        plan.check()


def report(plan: ApplicationPlan, limits: Limits) -> Iterator[str]:
    card = plan.hardware.card
    rows = [row for stage in plan.stages for row in _rows(stage, plan.replicas(stage.stage))]
    yield from _table([HEADER, *rows])
    yield ""
    estimate = " on each of its GPUs. Working memory is an estimate" if plan.gpus else ""
    yield f"Sizes are GiB, for one replica{estimate}."
    if any("?" in row for row in rows):
        yield "? is unknown from the model's config files, and is left out of the plan."
    gpus = f"{math.ceil(plan.gpus)} GPU{'s' * (plan.gpus > 1)}"
    if not plan.gpus:
        yield "It uses no GPU. To see it on one, add --layout one-gpu."
    elif not card:
        least = max(stage.least / min(stage.gpus, 1) for stage in plan.stages if stage.gpus)
        yield f"It needs {gpus} of at least {gib(least)}, with the least caches, as shown."
        yield "This machine has none. Give --gpu-memory to see the streams that fit."
        return
    elif plan.problems:
        return
    else:
        subject = "It" if all(stage.is_known for stage in plan.stages) else "What is known of it"
        yield f"{subject} fits on {gpus} of {gib(card)}."
    requests, sessions = (plan.capacity.admitted(n) for n in limits.explicit)
    line = f"Each gateway's limits: requests {requests}, sessions {sessions}"
    streams = plan.capacity.streams
    is_shared = streams and streams < requests + sessions and limits.explicit == (None, None)
    yield f"{line}, both together {streams}." if is_shared else f"{line}."
    for warning in plan.warnings(limits):
        yield f"Warning: {warning}"


def _rows(stage: StagePlan, replicas: int) -> Iterator[Sequence[str]]:
    context = CUDA_CONTEXT  # a replica has one, so it goes in the first row
    for part in stage.models:
        device = f"{part.share * max(stage.gpus, 1):.3g}" if part.on_gpu else "CPU"
        start = stage.stage + f" x{replicas}" * (replicas > 1), part.model.spec.name, device
        needs = part.needs if part.on_gpu else needs_of(part.model, Runtime(stage.stage, 1))
        if not needs:
            yield *start, "?", *("?" if part.on_gpu else "-") * 3, ""
            continue
        size = needs.stream_cache / MIB
        typical = f"{size:,.{0 if size > 10 else 1}f} MiB: {needs.typical_stream}" if size else ""
        if not part.on_gpu:
            yield *start, _size(needs.weights), "-", "-", "-", typical
            continue
        cache = needs.least_cache if part.cache is None else part.cache
        streams = "none" if stage.problem else str(part.capacity.streams or "-")
        yield *start, *map(_size, (needs.weights, needs.working + context, cache)), streams, typical
        context = 0


def _size(size: int) -> str:
    return f"{size / GIB:.2f}"


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = list(map(str.ljust, row, widths))
        cells[NUMBERS] = map(str.rjust, row[NUMBERS], widths[NUMBERS])
        yield "  ".join(cells).rstrip()


if __name__ == "__main__":
    try:
        main(**json.loads(sys.argv[1]))
    except ConfigError as error:
        sys.exit(f"omni-ray: {error.message}")
