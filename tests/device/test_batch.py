"""A batch's worker, whose stages share one pretend GPU."""

import pytest

from benchmarks.gpu_check.families import FAMILIES
from benchmarks.gpu_check.loads import RATE, sound
from benchmarks.gpu_check.stages import writer
from deployments.batch.sizing import stage_plans
from omni_ray.archive.job import BatchJob, TaskOptions
from omni_ray.archive.listing import InputFile
from omni_ray.archive.places import Place
from omni_ray.archive.worker import BatchWorker
from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Args
from tests.device.pretend import CPU
from tests.support import sound_file


async def test_the_stages_divide_the_workers_share(tmp_path, monkeypatch):
    checkpoint = writer(FAMILIES["whisper"])(tmp_path, "tiny", CPU)
    monkeypatch.setattr(Checkpoint, "locate", lambda *_: checkpoint)
    job = BatchJob.of(Args(asr={"model": checkpoint.name, "max_batch": 2}), TaskOptions())
    plans = stage_plans(job, 0.5)
    assert all(plan.gpus for plan in plans)
    assert sum(plan.gpus for plan in plans) == pytest.approx(0.5)
    worker = BatchWorker(job, Place.of(str(tmp_path)), plans, 1, 0.5)
    assert {runtime.gpus for runtime in worker.runtimes.values()} == {0.5}
    (path := tmp_path / "a.wav").write_bytes(sound_file(sound(RATE), RATE))
    row = (await worker.process(InputFile(str(path), "a.wav", 1))).row
    assert (row.error, row.duration) == (None, 1)
