"""Observes one stage call: its timing, its trace span and its usage."""

import time
from collections.abc import Callable
from contextlib import aclosing
from typing import TypeVar

from opentelemetry import trace

from omni_ray.messages import Stream
from omni_ray.payload import Payload
from omni_ray.pipeline.job import Job, Span
from omni_ray.pipeline.tracing import end_span, outcome_of
from omni_ray.pipeline.usage import CallMeter
from omni_ray.rpc.caller import StageCaller

T = TypeVar("T", bound=Payload)


async def observed(
    caller: StageCaller,
    timing: Span,
    model: str,
    job: Job,
    waiting: dict[int, Span],
    parse: Callable[[Payload], T],
) -> Stream[T]:
    """The call's chunks. It is in `waiting` from its first input to its first output."""
    meter = CallMeter(job.usage, model, counts_prompt=job.choice == 0)
    span: trace.Span = trace.INVALID_SPAN  # until the call has an input
    outcome, is_error = "ok", False

    def begin() -> None:
        nonlocal span
        timing.start = time.monotonic()
        job.spans.append(timing)
        waiting[id(timing)] = timing
        attributes: dict[str, str | int] = {
            "omni_ray.stage": timing.stage,
            "omni_ray.task": timing.task,
            "omni_ray.priority": job.priority.name.lower(),
            "omni_ray.request_id": job.id,
            "gen_ai.request.model": model,
        }
        span = job.trace.start_child(f"{timing.stage} {timing.task}", attributes)

    try:
        async with aclosing(caller.chunks(begin, meter.count_prompt)) as chunks:
            async for fields in chunks:
                if timing.first is None:
                    waiting.pop(id(timing), None)
                    timing.first = time.monotonic()
                    span.add_event("first_output")
                meter.count(chunk := parse(fields))
                yield chunk
    except BaseException as error:
        outcome, is_error = outcome_of(error), isinstance(error, Exception)
        raise
    finally:
        waiting.pop(id(timing), None)
        timing.end = time.monotonic()
        meter.close()
        span.set_attribute("omni_ray.resumes", caller.resumes)
        end_span(span, outcome, is_error)
