"""A replica's upkeep. One whose model is stuck ends itself, and its calls move on."""

import gc
import logging
import os
import threading
import time
from contextlib import suppress
from typing import NoReturn

import psutil

from omni_ray.errors import OmniError
from omni_ray.rpc.host import Host
from omni_ray.runtime.metrics import BACKLOG
from omni_ray.stages import Runtime

logger = logging.getLogger("ray.serve")
SWEEP_SECONDS = 10


def watch(host: Host, runtime: Runtime, step_seconds: float) -> None:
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


def sweep_garbage() -> None:
    """A cancelled call leaves cycles, whose references pin tensors in Ray's store.

    What is loaded by now is left out, or a pass would be long enough to be taken for a crash.
    """

    def loop() -> None:
        while True:
            time.sleep(SWEEP_SECONDS)
            gc.collect()

    gc.collect()
    gc.freeze()
    threading.Thread(target=loop, daemon=True, name="sweeper").start()


def end_replica(reason: str) -> NoReturn:
    logger.error("%s; ending this replica", reason)
    for child in psutil.Process().children(recursive=True):  # vLLM's would keep the GPU
        with suppress(psutil.NoSuchProcess):
            child.kill()
    os._exit(1)  # a stuck thread cannot be stopped
