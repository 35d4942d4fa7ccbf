"""What one run of the check does. `cli` describes each field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.gpu_check.checkpoints import Size

PARTS = ("transformers", "graphs", "batching", "speed", "kernels")
DEFAULT_PARTS = PARTS[:-1]


@dataclass(frozen=True)
class Settings:
    device: str = "cuda"
    size: Size = "full"
    parts: Sequence[str] = DEFAULT_PARTS
    streams: Sequence[int] = (1, 8, 32)
    profile: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    part_seconds: float = 60
    family_seconds: float = 540
    output: Path = Path("bench-results/gpu-check.json")
