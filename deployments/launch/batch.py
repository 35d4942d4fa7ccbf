"""`omni-ray batch`: runs a batch on a private Ray or a cluster, and sets the exit status."""

import json
import logging
import sys
import traceback
from typing import Any, NoReturn

from deployments.launch.supervisor import Supervisor
from omni_ray.errors import OmniError


def main(
    config: str, input: str, output: str, address: str | None, overwrite: bool, **flags: Any
) -> NoReturn:
    supervisor = Supervisor("batch", interrupted_status=130)
    logging.getLogger("omni_ray").addHandler(logging.StreamHandler())
    try:
        # Only now: importing Ray takes seconds and starts threads, and a signal may come meanwhile.
        from deployments.batch.driver import BatchRun
        from deployments.batch.sizing import PoolOptions
        from deployments.launch import start
        from omni_ray.archive.job import TaskOptions
        from omni_ray.archive.progress import note

        def connect() -> None:
            start.for_batch(address)
            if not address:
                supervisor.watch_ray()

        def save_and_report() -> None:
            run.results.flush()
            note(run.summary)

        pool = PoolOptions(**{name: flags.pop(name) for name in PoolOptions.model_fields})
        run = BatchRun(config, input, output, TaskOptions(**flags), overwrite)
        supervisor.on_interrupt = save_and_report
        run.run(pool, connect, here=not address)
        note(f"{run.summary}; the rows are in {run.results.file.path}")
    except OmniError as error:
        supervisor.exit(f"omni-ray: {error.message}")
    except Exception:
        supervisor.exit(traceback.format_exc())
    supervisor.exit(status=1 if run.progress.failed else 0)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
