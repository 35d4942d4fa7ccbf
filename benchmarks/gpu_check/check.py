"""One family's check, part by part. A part that fails is reported, and the next still runs."""

import asyncio
import gc
import logging
import tempfile
import time
import warnings
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.gpu_check.baselines import BASELINES
from benchmarks.gpu_check.batching import compare_stages
from benchmarks.gpu_check.decoders import compare_decoder
from benchmarks.gpu_check.families import Family
from benchmarks.gpu_check.loads import Figures, Load, figures
from benchmarks.gpu_check.probes import Probes, model_name
from benchmarks.gpu_check.profiles import kernel_figures, step_figures
from benchmarks.gpu_check.report import Report, brief
from benchmarks.gpu_check.settings import Settings
from benchmarks.gpu_check.stages import Loaded, writer
from omni_ray.checkpoint import Checkpoint
from omni_ray.runtime.device import Placement

# Relative L2 errors. A graph runs the eager step's own kernels, but a batch gets other kernels,
# whose rounding in half precision adds up over the layers. Unrelated outputs are about 1 apart.
GRAPH_TOLERANCE = KERNEL_TOLERANCE = 0.01
BATCH_TOLERANCE = {"cuda": 0.1, "cpu": 1e-3}
COMPARED_STREAMS = 3  # not a power of two, so that a graph's batch is padded


def check(family: Family, settings: Settings) -> bool:
    """Whether every part passed."""
    logging.basicConfig(level=logging.WARNING)
    logging.getLogger("omni_ray.rpc").setLevel(logging.CRITICAL)  # a traceback for each stream
    transformers.logging.set_verbosity_error()
    warnings.filterwarnings("ignore", module="transformers")
    began, run = time.monotonic(), _Check(family, settings)
    with tempfile.TemporaryDirectory() as folder, run.probes.installed(), run.part("load"):
        asyncio.run(run.all_parts(Path(folder)))
    run.report.add("end", not run.report.failed, seconds=time.monotonic() - began)
    return not run.report.failed


class _Check:
    def __init__(self, family: Family, settings: Settings) -> None:
        self.report, self.probes = Report(family.name, settings.output), Probes()
        self._family, self._settings = family, settings
        self._request = family.full if settings.size == "full" else family.tiny
        self._device, self._on_gpu = torch.device(settings.device), settings.device != "cpu"

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report.add(name, False, error=brief(error))
        if failed := self.probes.failed_batches:
            self.report.add(name, False, failed_batches=len(failed), first=failed[0])
            failed.clear()

    @asynccontextmanager
    async def _timed_part(self, name: str) -> AsyncIterator[None]:
        with self.part(name):
            async with asyncio.timeout(self._settings.part_seconds):
                yield

    async def all_parts(self, folder: Path) -> None:
        settings, parts = self._settings, self._settings.parts
        if self._on_gpu and not torch.cuda.is_available():
            self.report.add(
                "start", False, error="this torch sees no GPU; try DEVICE=cpu SIZE=tiny"
            )
            return
        card = torch.cuda.get_device_name() if self._on_gpu else "cpu"
        versions = {"torch": torch.__version__, "transformers": transformers.__version__}
        self.report.add("start", device=card, size=settings.size, **versions)
        checkpoint = writer(self._family)(folder, settings.size, self._device)
        # First, since our stages' threads keep their weights for ever.
        if "transformers" in parts and self._family.name in BASELINES:
            with self.part("transformers"):
                self._baseline(checkpoint)
            gc.collect()
            torch.cuda.empty_cache()
        loaded = self._load(checkpoint)
        load = Load(loaded.pipeline, self._request)
        if load.clones:
            self.report.add(
                "note", voice="the ONNX tokenizer and speaker model are small stand-ins"
            )
        if "speed" in parts:
            await self._speed(loaded, load)
        if "graphs" in parts or "batching" in parts:
            await self._compare(loaded, load)
        if "kernels" in parts and self._on_gpu:
            async with self._timed_part("kernels"):
                for row in await kernel_figures(load.run(max(settings.streams))):
                    self.report.add("kernels", **row)

    def _baseline(self, checkpoint: Checkpoint) -> None:
        place = Placement(self._device, torch.bfloat16 if self._on_gpu else torch.float32)
        torch.backends.cuda.enable_cudnn_sdp(False)  # as for our stages: it stalls at each length
        baseline = BASELINES[self._family.name](checkpoint, self._request, place)
        for streams in self._settings.streams if baseline.batches else [1]:
            baseline.run(streams, warm_up=True)
            self._memory()
            found = figures(self._request, baseline.run(streams))
            self.report.add("transformers", streams=streams, **found, **self._memory())

    def _load(self, checkpoint: Checkpoint) -> Loaded:
        settings, streams = self._settings, max(*self._settings.streams, COMPARED_STREAMS)
        options: dict[str, Any] = {"compile": True, "max_batch": streams}
        options |= {} if self._on_gpu else {"precision": "float32"}
        options |= settings.options
        loaded = Loaded(self._family, checkpoint, options, self._on_gpu, streams)
        for plan in loaded.plans:
            began, (part,) = time.monotonic(), plan.models
            loaded.load(plan)
            found: dict[str, Any] = {"seconds": time.monotonic() - began}
            if needs := part.needs:
                planned = {
                    "weights": needs.weights,
                    "working": needs.working,
                    "cache": part.cache or 0,
                }
                found["graphs"] = self.probes.captured.total()
                found["planned_gb"] = {name: size / 1e9 for name, size in planned.items()}
            if plan.problem:  # one process needs less than a replica for each stage
                found["serve_would_refuse"] = plan.problem
            self.report.add("load", stage=plan.stage, **found, **self._memory())
            self.probes.captured.clear()
        gc.freeze()  # or a full collection, over all the imports, would stall one load
        return loaded

    async def _speed(self, loaded: Loaded, load: Load) -> None:
        """The first request shows what start-up left cold. The others' voice has been seen."""
        runs = [("first request", 1, 0), *([("new voice", 1, 1)] if load.clones else [])]
        for name, streams, voice in runs + [("speed", n, 0) for n in self._settings.streams]:
            async with self._timed_part(name):
                loaded.steps.clear()
                self.probes.missed.clear()
                found = figures(self._request, await load.run(streams, voice)) | self._memory()
                eager = {"eager": dict(self.probes.missed)} if self._on_gpu else {}
                self.report.add(name, streams=streams, **found, **eager)
            if self._settings.profile and name == "speed":
                for row in step_figures(loaded.steps):
                    self.report.add("steps", **row)

    async def _compare(self, loaded: Loaded, load: Load) -> None:
        """Record a load's calls, and replay them. All the while, graphs are run eagerly too."""
        parts, probes = self._settings.parts, self.probes
        calls = loaded.calls = {}
        errors = probes.errors = {}
        async with self._timed_part("graphs"):
            await load.run(COMPARED_STREAMS, voice=2, ragged=True)
        if "batching" in parts:
            async with self._timed_part("batching"):
                with load.capped():
                    async for stage, found in compare_stages(loaded, calls):
                        self._batching(stage, found)
            for decoder in probes.decoders:
                with self.part("batching"):
                    self._batching(model_name(decoder), compare_decoder(decoder))
        loaded.calls = probes.errors = None
        if "graphs" in parts and self._on_gpu:
            late = dict(+probes.captured)
            close = all(error <= GRAPH_TOLERANCE for error in errors.values())
            expected = bool(errors) == self._settings.options.get("compile", True)
            ok = close and expected and not late
            self.report.add(
                "graphs", ok, error=errors, tolerance=GRAPH_TOLERANCE, captured_late=late
            )

    def _batching(self, name: str, found: Figures) -> None:
        tolerance = BATCH_TOLERANCE[self._device.type]
        limits = {"error": tolerance, "transformers": tolerance, "attention": KERNEL_TOLERANCE}
        ok = all(found.get(figure, 0) <= limit for figure, limit in limits.items())
        self.report.add("batching", ok, of=name, **found, tolerance=tolerance)

    def _memory(self) -> Figures:
        """The peak since this was last called, in GB. KV pools count in full, used or not."""
        if not self._on_gpu:
            return {}
        allocated, reserved = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
        torch.cuda.reset_peak_memory_stats()
        return {"peak_gb": allocated / 1e9, "reserved_gb": reserved / 1e9}
