import asyncio
import base64
import json
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse

from omni_ray.cli import main
from omni_ray.cli.bench.load import LoadRun, attempt, run_clients, summarise
from omni_ray.cli.bench.material import SENTENCES
from omni_ray.cli.bench.requests import Outcome, _pcm
from tests.support import asgi_server, sound_file, tone


def bench(url, folder, *options):
    few = ["--concurrency", "2", "--requests", "2", "--stagger", "0", "--max-tokens", "12"]
    main(["bench", "--url", url, "--output", str(folder), *few, *map(str, options)])
    return {row["task"]: row for row in json.loads((folder / "results.json").read_text())["rows"]}


def clips(folder, *lines):
    (folder / "a.wav").write_bytes(sound_file(tone(3), 16_000))
    lines = lines or ['{"file": "a.wav", "text": "one red fox ran"}']
    (folder / "manifest.jsonl").write_text("\n".join(lines))
    return folder


def sse(*events):
    lines = [f"data: {json.dumps(event)}\n\n" for event in events]
    return StreamingResponse(iter([*lines, "data: [DONE]\n\n"]), media_type="text/event-stream")


@pytest.fixture(scope="module")
def other():
    """A server with one model and vLLM-Omni's chat stream. `mood` spoils its speech."""
    app, pcm = FastAPI(), bytes(480)
    app.get("/v1/models")(lambda: {"data": [{"id": "only", "tasks": None}]})
    app.post("/v1/audio/transcriptions")(lambda: {"text": "One red box ran."})

    @app.post("/v1/audio/speech")
    async def speech(request: Request):
        async def halting():
            yield pcm
            await asyncio.sleep(1)
            yield pcm

        body = await request.json()
        match body.get("mood"):
            case "busy" if body["input"] != SENTENCES[0]:
                return JSONResponse({"error": {"message": "too busy"}}, 429)
            case "events" | "busy":
                return sse({"audio": base64.b64encode(pcm).decode()}, {"usage": {}})
            case str(kind):
                return Response(pcm, media_type=kind)
        return StreamingResponse(halting(), media_type="audio/pcm")

    @app.post("/v1/chat/completions")
    async def chat(request: Request):
        assert (await request.json())["model"] == "only"
        wav = base64.b64encode(sound_file(tone(30), 16_000)).decode()
        parts = [("text", "Hi"), ("audio", wav), ("audio", wav)]
        return sse(*({"modality": m, "choices": [{"delta": {"content": c}}]} for m, c in parts))

    with asgi_server(app) as url:
        yield url


@pytest.mark.extended
def test_every_task_against_our_own_server(api, tmp_path, capsys):
    rows = bench(api.url, tmp_path)
    assert list(rows) == ["speech", "transcription", "chat", "conversation", "realtime"]
    assert 0 < rows["realtime"]["silence_p50"] <= rows["realtime"]["silence_p95"]
    assert rows["realtime"]["first_p50"] > 0.4  # the wait for silence is part of it
    for task, row in rows.items():
        assert (row["requests"], row["errors"]) == (2, {})
        assert 0 < row["first_p50"] <= row["first_p95"]
        assert (row["gaps"] is not None) == (task in ("speech", "conversation"))
    assert max(rows[task]["wer"] for task in ("speech", "transcription")) < 0.2
    assert (tmp_path / "results.md").read_text() == capsys.readouterr().out
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("option", [("--behaviours", "echo"), ("--noise", "dog.wav")])
def test_a_callers_option_without_its_task_is_refused(other, tmp_path, option):
    with pytest.raises(SystemExit, match=f"{option[0]} needs"):
        bench(other, tmp_path, "--tasks", "speech", *option)


def test_another_server(other, tmp_path):
    rows = bench(other, tmp_path, "--audio", clips(tmp_path), "--no-judge")
    assert (rows["speech"]["gaps"], rows["speech"]["wer"]) == (1, None)
    assert rows["transcription"]["wer"] == 0.25
    assert rows["conversation"]["gaps"] == 0


def test_failures_are_counted_and_earlier_results_stay(other, tmp_path, capsys):
    options = ["--tasks", "speech", "--no-judge", "--extra"]
    rows = bench(other, tmp_path, *options, '{"mood": "busy"}')
    assert rows["speech"]["errors"] == {"too busy": 1}
    assert "1 failed: too busy" in capsys.readouterr().err
    assert bench(other, tmp_path, *options, '{"mood": "events"}') == rows
    assert len(list(tmp_path.rglob("results.json"))) == 2


@pytest.mark.parametrize("kind", ["application/json", "audio/wav", "audio/flac", "audio/ogg"])
def test_a_reply_that_is_not_pcm_is_not_timed(other, tmp_path, capsys, kind):
    with pytest.raises(SystemExit, match="none of the tasks"):
        bench(other, tmp_path, "--tasks", "speech", "--extra", json.dumps({"mood": kind}))
    assert f"{kind}, not PCM" in capsys.readouterr().err


def test_a_task_without_a_fitting_clip_is_skipped(other, tmp_path, capsys):
    (clips(tmp_path) / "a.wav").write_bytes(sound_file(tone(15), 16_000))
    rows = bench(other, tmp_path, "--tasks", "conversation", "transcription", "--audio", tmp_path)
    assert list(rows) == ["transcription"]
    assert "Skipping conversation: the folder has no fitting clip" in capsys.readouterr().err


def test_every_row_has_the_same_clips_from_the_whole_folder(other, tmp_path):
    texts = ["one red box ran"] * 16 + ["two green hens sat"] * 16
    clips(tmp_path, *(json.dumps({"file": "a.wav", "text": text}) for text in texts))
    options = ["--tasks", "transcription", "--concurrency", "1", "5", "--audio", str(tmp_path)]
    main(["bench", "--url", other, "--output", str(tmp_path), *options])
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [(row["requests"], row["wer"]) for row in rows] == [(16, 0.5), (32, 0.5)]


def test_the_clock_stops_at_the_last_reply(monkeypatch):
    now = [0]
    monkeypatch.setattr(
        "omni_ray.cli.bench.load.time", SimpleNamespace(perf_counter=lambda: now[0])
    )

    def send(_):
        now[0] += 2
        return Outcome()

    assert run_clients(send, [1], 1, done=lambda: now.insert(0, 99)).seconds == 2


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("{", "line 1: it must be JSON"),
        ('{"file": "a.wav", "text": 3}', "line 1: it must be JSON"),
        ('{"file": "b.wav", "text": ""}', "b.wav"),
        ('{"file": "manifest.jsonl", "text": ""}', "manifest.jsonl: "),
        ("", "no .*clip"),
    ],
)
def test_a_bad_manifest(other, tmp_path, line, problem):
    with pytest.raises(SystemExit, match=problem):
        bench(other, tmp_path, "--tasks", "transcription", "--audio", clips(tmp_path, line))


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
def test_a_wav_chunk_gives_its_samples_and_its_rate(subtype):
    pcm, outcome = np.arange(-32768, 32768, dtype="<i2"), Outcome()
    assert _pcm(sound_file(pcm / 32768, 22_050, subtype=subtype), outcome) == pcm.tobytes()
    assert outcome.rate == 22_050


def test_damaged_wav_chunks_count_as_one_kind_of_failure():
    (error,) = {attempt(lambda data: _pcm(data, Outcome()), b"RIFF0000WAVE").error for _ in "ab"}
    assert error.startswith("the reply is not in OpenAI's format") and "0x" not in error


def test_a_rows_figures():
    def played(*arrivals):
        outcome = Outcome(rate=1000, total=arrivals[-1])
        for now in arrivals:
            outcome.play(np.zeros(1000, "i2").tobytes(), now)
        return outcome

    # Each part lasts 1 s. Audio in hand covers a late part, and a pause of 50 ms is no gap.
    outcomes = [played(1, 1.1, 2.9), played(2, 3.05, 4.1), played(3, 4.2, 4.5), Outcome(error="no")]
    row = summarise("speech", 3, LoadRun(outcomes, seconds=4.5))
    assert (row.first_p50, row.first_p95, row.throughput) == pytest.approx((2, 2.9, 2))
    assert (row.gaps, row.real_time_factor) == pytest.approx((1 / 3, 4.1 / 3))
    assert (row.requests, row.errors) == (4, {"no": 1})
