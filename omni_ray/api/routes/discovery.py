"""The routes for health checks, the version, and listing models."""

import time
from itertools import chain
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse

from omni_ray import __version__
from omni_ray.api.context import RequestContext
from omni_ray.api.service import COMMON_MODEL
from omni_ray.media.recording import scratch_space_problem
from omni_ray.stages import ModelSpec, StageName, Task

router = APIRouter()
STARTED = int(time.time())


@router.head("/health", include_in_schema=False)
@router.get("/health", responses={503: {"description": "It cannot serve; see `reason`."}})
async def health(request: Request) -> JSONResponse:
    """Asks a replica of every stage."""
    service = RequestContext.of(request).service
    if service.drain.begun.is_set():
        return _unhealthy("draining", ["the server is shutting down"], [], {})
    stages = await service.pipeline.health()
    down = [name for name, report in stages.items() if report["status"] != "ok"]
    loading = [name for name in down if stages[name]["status"] == "loading"]
    for name in loading:
        stages[name]["models"] = [
            spec.name for spec in _specs(request) if name in chain(*spec.routes.values())
        ]
    reasons = [stages[name]["reason"] for name in down]
    if problem := scratch_space_problem():
        return _unhealthy("unavailable", [problem, *reasons], down, stages)
    if down:
        return _unhealthy("loading" if down == loading else "unavailable", reasons, down, stages)
    return JSONResponse({"status": "ok", "stages": stages})


@router.get("/version")
async def version() -> dict[str, str]:
    """omni-ray's version, as vLLM gives its own."""
    return {"version": __version__}


@router.get("/v1/models")
async def list_models(request: Request) -> dict[str, Any]:
    """Each task's default is before its others. Chat is first, as some clients take the first."""
    specs = sorted(_specs(request), key=lambda spec: "chat" not in spec.routes)
    return {"object": "list", "data": [_described(spec) for spec in specs]}


@router.get("/v1/models/{name:path}")
async def retrieve_model(request: Request, name: str) -> dict[str, Any]:
    """OpenAI's names give the model that answers to them."""
    service = RequestContext.of(request).service
    is_served = any(name in spec.names for spec in service.pipeline.specs)
    able = service.pipeline.models(_task_of(name))
    if name and able and not is_served and COMMON_MODEL.fullmatch(name):
        return _described(able[0])
    return _described(service.named(name))


@router.get("/v1/audio/models")
async def list_speech_models(request: Request) -> dict[str, Any]:
    """For Open WebUI."""
    return {"models": [{"id": spec.name} for spec in _specs(request) if "speak" in spec.routes]}


def _unhealthy(
    status: str, reasons: list[str], down: list[StageName], stages: dict[StageName, Any]
) -> JSONResponse:
    body = {"status": status, "reason": "; ".join(reasons), "unavailable": down, "stages": stages}
    return JSONResponse(body, 503, {"retry-after": "1"})


def _specs(request: Request) -> tuple[ModelSpec, ...]:
    return RequestContext.of(request).service.pipeline.specs


def _task_of(name: str) -> Task:
    if "whisper" in name or "transcribe" in name:
        return "transcribe"
    return "speak" if "tts" in name or "speaches" in name else "chat"


def _described(spec: ModelSpec) -> dict[str, Any]:
    common = {"id": spec.name, "object": "model", "created": STARTED, "owned_by": "omni-ray"}
    described: dict[str, Any] = common | {"tasks": list(spec.routes)}
    if "transcribe" in spec.routes and spec.audio_input:
        described["languages"] = dict(spec.audio_input.languages)
        described["diarization"] = bool(spec.speaker_encoder)
    if "speak" in spec.routes:
        described["voice_cloning"] = bool(spec.cloning)
    return described
