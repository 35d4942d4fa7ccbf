"""What every set shares: failures, thresholds, the exit status and the results' file."""

import io
import json
import sys

import pytest
from fastapi.responses import HTMLResponse

from omni_ray.cli import main
from omni_ray.cli.eval import command, runner
from tests.cli.eval.support import NO_FAILURES, evaluate, manifest, refusal, write


def test_each_kind_of_failure_is_counted_apart_and_scores_as_wrong(scripted, tmp_path, capsys):
    write(manifest(tmp_path, ["red fox"] * 4), {"2.wav": b"not audio"})
    replies = ["red fox", refusal(500, "it broke"), refusal(400), HTMLResponse("<p>Sign in")]
    scripted.transcribe = lambda fields: replies[int(fields["name"][0])]
    run = evaluate(scripted, "asr", tmp_path, "--threshold", "90%")
    assert (run.status, run.results["status"]) == (4, "too_many_failures")
    assert run.failures == [None, "request", "audio", "parse"]
    assert run.results["failures"] == {"request": 1, "audio": 1, "parse": 1, "judge": 0}
    assert run.scores == {("en", "WER"): 0.75}
    assert "1.wav (request): it broke" in capsys.readouterr().out
    assert evaluate(scripted, "asr", tmp_path, "--max-failures", 2).status == 4
    assert evaluate(scripted, "asr", tmp_path, "--max-failures", 3).status == 0
    assert evaluate(scripted, "asr", tmp_path, "--max-failures", 3, "--threshold", 0.5).status == 3


@pytest.mark.parametrize(("threshold", "status"), [("0.007", 0), ("0.7%", 0), ("0.69%", 3), (0, 3)])
def test_a_score_that_equals_its_threshold_passes(scripted, tmp_path, threshold, status):
    scripted.transcribe = lambda fields: "fox " * 993
    run = evaluate(scripted, "asr", manifest(tmp_path, ["fox " * 1000]), "--threshold", threshold)
    assert run.status == status


@pytest.mark.parametrize("threshold", ["1", "5", "nan", "101%", "five", "0,05"])
def test_an_ambiguous_threshold_is_refused(capsys, threshold):
    with pytest.raises(SystemExit):
        main(["eval", "asr", "folder", "--threshold", threshold])
    assert "or a percentage: 5%" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["asr", "seed-tts", "daily-omni"])
def test_each_set_has_help(capsys, name):
    with pytest.raises(SystemExit, match="0"):
        main(["eval", name, "--help"])
    assert "--threshold" in capsys.readouterr().out


def test_a_run_stops_when_nothing_gets_through(scripted, tmp_path):
    run = evaluate(scripted, "asr", manifest(tmp_path, ["fox"] * 30), "--concurrency", 1)
    assert (run.status, run.results["finished"], run.results["planned"]) == (4, 10, 30)
    assert run.results["reason"].startswith("stopped after 10 of 30")


def test_a_busy_server_is_asked_again(scripted, tmp_path):
    replies = iter([refusal(429), "fox"])
    scripted.transcribe = lambda fields: next(replies)
    run = evaluate(scripted, "asr", manifest(tmp_path, ["fox"]))
    assert (run.status, run.results["retries"], run.results["failures"]) == (0, 1, NO_FAILURES)


def test_results_are_saved_on_the_way_and_after_ctrl_c(scripted, tmp_path, monkeypatch):
    run_jobs, saved = runner.run_jobs, []

    def interrupted(jobs, work, concurrency):
        yield from run_jobs(jobs[:2], work, concurrency)
        saved.append(json.loads((tmp_path / "out/results.json").read_text()))
        raise KeyboardInterrupt

    monkeypatch.setattr(runner, "run_jobs", interrupted)
    scripted.transcribe = lambda fields: "fox"
    for seconds in (3600, 0):
        monkeypatch.setattr(command, "SAVE_SECONDS", seconds)
        run = evaluate(scripted, "asr", manifest(tmp_path, ["fox"] * 5), "--threshold", "5%")
        assert (run.status, run.results["status"]) == (130, "incomplete")
        assert [sample["id"] for sample in run.results["samples"]] == ["0.wav", "1.wav"]
    assert [results["finished"] for results in saved] == [0, 2]


def test_limit_spreads_over_the_set_and_the_summary_has_the_worst(scripted, tmp_path, capsys):
    scripted.transcribe = lambda fields: "red fox"
    texts = ["red fox", "", "red hen", "", "blue hen", ""]
    run = evaluate(scripted, "asr", manifest(tmp_path, texts), "--limit", 3)
    assert [sample["id"] for sample in run.results["samples"]] == ["0.wav", "2.wav", "4.wav"]
    summary = capsys.readouterr().out
    assert summary.index("4.wav: WER 100%") < summary.index("2.wav: WER 50%")
    assert "0.wav" not in summary


def test_a_terminal_without_chinese_still_gets_its_summary(scripted, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "ascii"))
    scripted.transcribe = lambda fields: "你"
    assert evaluate(scripted, "asr", manifest(tmp_path, ["你好"], "zh")).status == 0
    assert b"CER 50.00%" in shown.getvalue()
    assert "你好" in (tmp_path / "out/results.json").read_text(encoding="utf-8")


def test_the_model_is_never_guessed(scripted, tmp_path):
    scripted.models, scripted.transcribe = ["one", "two"], lambda fields: "fox"
    with pytest.raises(SystemExit, match="with --model: one, two"):
        evaluate(scripted, "asr", manifest(tmp_path, ["fox"]))
    extra = json.dumps({"language": None, "beam_size": 5})
    evaluate(scripted, "asr", tmp_path, "--model", "two", "--extra", extra)
    (sent,) = scripted.requests["transcribe"]
    assert (sent["model"], sent["beam_size"], "language" in sent) == ("two", "5", False)


def test_a_password_stays_out_of_the_results(scripted, tmp_path):
    scripted.transcribe = lambda fields: "fox"
    url = scripted.url.replace("//", "//me:secret@")
    run = evaluate(scripted, "asr", manifest(tmp_path, ["fox"]), "--url", url)
    assert run.results["settings"]["url"] == scripted.url


def test_a_bad_set_or_output_is_refused_before_any_request(scripted, tmp_path):
    with pytest.raises(SystemExit, match="cannot write"):
        evaluate(scripted, "asr", manifest(tmp_path, ["fox"] * 3), "-o", tmp_path)
    (tmp_path / "2.wav").unlink()
    with pytest.raises(SystemExit, match=r"manifest.jsonl, line 3: there is no file .*2\.wav"):
        evaluate(scripted, "asr", tmp_path, "--limit", 1)
    assert not scripted.requests
