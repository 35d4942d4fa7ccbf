"""`make gpu-check DEVICE=cpu SIZE=tiny`, as a user runs it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.gpu_check.baselines import BASELINES
from benchmarks.gpu_check.check import check
from benchmarks.gpu_check.families import FAMILIES
from benchmarks.gpu_check.settings import Settings

ROOT = Path(__file__).parents[2]
# What the lowered caps leave of each reply. A cap that has moved would change its length.
LENGTHS = {
    "whisper": ("tokens", 14),
    "qwen3-asr": ("tokens", 8),
    "llm": ("tokens", 8),
    "cosyvoice3": ("audio_s", 1.6),
    "qwen3-omni": ("audio_s", 0.62),
    "minicpm-o": ("audio_s", 1.32),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Ray and vLLM cannot be imported."""
    folder = tmp_path_factory.mktemp("gpu-check")
    for name in ("ray", "vllm"):
        (folder / f"{name}.py").write_text("raise SystemExit(f'{__name__} was imported')")
    python = f"PYTHONPATH={folder} {sys.executable}"
    flags = f"--streams 2 --profile --output {folder}/report.json"
    command = ["make", "gpu-check", f"PYTHON={python}", "DEVICE=cpu", "SIZE=tiny", f"ARGS={flags}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.extended
def test_each_family_is_compared_and_timed(run, family):
    rows = {row["part"]: row for row in run[family]}
    assert all(row["ok"] for row in run[family])
    assert {"batching", "speed", "steps", "end"} <= set(rows)
    assert ("transformers" in rows) == (family in BASELINES)
    figure, length = LENGTHS[family]
    assert rows["speed"][figure] == pytest.approx(length, abs=0.01)
    for row in run[family]:
        if row["part"] == "batching":  # or a mix-up of two streams would pass
            assert row["unrelated"] > 50 * row["tolerance"]


def test_a_failed_part_is_reported_and_the_rest_still_run(tmp_path):
    output = tmp_path / "report.json"
    settings = Settings("cpu", "tiny", ("speed", "batching"), (1,), part_seconds=0, output=output)
    assert not check(FAMILIES["llm"], settings)
    rows = {row["part"]: row for row in json.loads(output.read_text())["llm"]}
    assert "TimeoutError" in rows["speed"]["error"]
    assert rows["batching"]["ok"] and not rows["end"]["ok"]
