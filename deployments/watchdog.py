"""A replica's watchdog. One whose model is stuck ends itself, and its calls move on."""

import gc
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import psutil

from omni_ray.errors import OmniError
from omni_ray.rpc.host import Host
from omni_ray.runtime.heap import trim_heap
from omni_ray.runtime.metrics import BACKLOG
from omni_ray.stages import Runtime

logger = logging.getLogger("ray.serve")


def watch(host: Host, runtime: Runtime, step_seconds: float) -> None:
    """Start a thread that reports the backlog, and ends a stuck or unhealthy replica."""

    def loop() -> None:
        backlog = runtime.activity.backlog()
        while True:
            time.sleep(1)
            runtime.metrics.record(BACKLOG, backlog(), stage=runtime.stage)
            if runtime.activity.longest_step > step_seconds:
                end_replica(f"one step of the {runtime.stage} has run for over {step_seconds:g} s")
            try:
                host.health()
            except OmniError as error:
                end_replica(error.message)

    threading.Thread(target=loop, daemon=True, name="watchdog").start()


@contextmanager
def frozen_heap() -> Iterator[None]:
    """Exempt all that is loaded by the block's end from garbage collection, and free the rest.

    A full pass over torch and transformers is long enough to be taken for a crash.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()
        trim_heap()


def end_replica(reason: str) -> NoReturn:
    logger.error("%s; ending this replica", reason)
    for child in psutil.Process().children(recursive=True):  # vLLM's would keep the GPU
        with suppress(psutil.NoSuchProcess):
            child.kill()
    os._exit(1)  # a stuck thread cannot be stopped
