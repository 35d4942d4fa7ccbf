"""The scripted callers give the right verdict and delays for servers with known faults."""

import json

import numpy as np
import pytest

from omni_ray.cli.bench import report
from omni_ray.cli.bench.callers.call import ClientCall
from omni_ray.cli.bench.callers.run import run_script
from omni_ray.cli.bench.callers.scores import score
from omni_ray.cli.bench.callers.sounds import RATE, Sound, barking, read_noise, with_pause
from omni_ray.cli.bench.callers.trial import Behaviour, Delay, Trial, Verdict
from omni_ray.cli.bench.load import LoadRun, summarise
from omni_ray.cli.bench.requests import Outcome
from omni_ray.errors import OmniError
from omni_ray.media.raw import RATES, pack, unpack
from omni_ray.media.resample import resampled
from omni_ray.media.vad import FRAME, SAMPLE_RATE, StreamingVad
from tests.cli.scripted_server import ScriptedServer
from tests.support import sound_file


def hum(seconds):
    return Sound("", (0.3 * np.sin(np.arange(int(seconds * RATE)) / 10)).astype(np.float32))


SOUNDS = {"pause": with_pause(hum(2)), "captions": hum(4)}
LIVE = ((1.5, "One"), (2.5, " two"), (3.5, " three,"))


def trial(behaviour, server, number=0):
    call = ClientCall(server, server.form, lambda: server.now)
    call.configure({}, 1)
    return run_script(Behaviour(behaviour), call, SOUNDS.get(behaviour, hum(0.4)), hum(1), number)


@pytest.mark.parametrize(
    ("behaviour", "server", "verdict", "delays"),
    [
        ("finished", {}, "passed", {"turn_end": 0.5, "first_audio": 0.8}),
        ("finished", {"form": "audio/pcmu"}, "passed", {"turn_end": 0.5, "first_audio": 0.8}),
        ("finished", {"silence": 60}, "unanswered", {}),
        ("finished", {"prompts": False}, "unanswered", {"turn_end": 0.5}),
        ("pause", {}, "false_turn_end", {}),
        ("pause", {"silence": 0.84}, "false_turn_end", {}),
        ("pause", {"silence": 1}, "passed", {"turn_end": 1, "first_audio": 1.3}),
        ("backchannel", {}, "lost", {}),
        ("backchannel", {"during_answer": "ignore"}, "passed", {}),
        ("backchannel", {"during_answer": "queue"}, "answered", {}),
        ("backchannel", {"during_answer": "ignore", "longest_answer": 1}, "void", {}),
        ("backchannel", {"during_answer": "ignore", "longest_answer": 2}, "void", {}),
        ("backchannel", {"thinking": 60}, "void", {}),
        ("noise", {"during_answer": "stop"}, "lost", {}),
        ("noise", {"during_answer": "resume"}, "resumed", {"resume": 1}),
        ("echo", {}, "lost", {}),
        ("echo", {"form": "audio/pcmu", "during_answer": "stop"}, "lost", {}),
        ("echo", {"during_answer": "ignore"}, "passed", {}),
        ("interruption", {}, "passed", {"silence": 0.2}),
        ("interruption", {"during_answer": "stop", "onset": 0.7}, "passed", {"silence": 0.7}),
        ("interruption", {"late_audio": 0.3}, "passed", {"silence": 0.5}),
        ("interruption", {"during_answer": "ignore"}, "missed", {}),
        ("interruption", {"during_answer": "resume"}, "missed", {}),
        ("interruption", {"longest_answer": 1}, "void", {}),
        ("interruption", {"longest_answer": 1.6}, "void", {}),
        ("yes", {"during_answer": "ignore"}, "passed", {"turn_end": 0.5, "first_audio": 0.8}),
        ("yes", {"transcripts": ("",)}, "unanswered", {}),
        ("captions", {"captions": LIVE}, "passed", {"caption": 0.65, "caption_gap": 1.5}),
        ("captions", {}, "no_captions", {"caption": 2.33, "caption_gap": 4.6}),
        ("captions", {"captions": ((4.55, "one two three four"),)}, "no_captions", None),
        ("captions", {"captions": ((1, "One"), (2, " too"))}, "revised", None),
        ("captions", {"transcripts": ("",)}, "no_transcript", {}),
        ("silence", {}, "no_timeout", {}),
        ("silence", {"idle_timeout": 5.2}, "passed", {"timeout": 0.2, "first_audio": 0.3}),
        ("silence", {"idle_timeout": 3}, "early_timeout", {}),
        ("silence", {"idle_timeout": 5, "prompts": False}, "unanswered", {"timeout": 0}),
        ("goodbye", {}, "passed", {}),
        ("goodbye", {"transcripts": ("Hello.", "タイ")}, "wrong_language", {}),
        ("goodbye", {"transcripts": ("Hello.", "")}, "no_transcript", {}),
    ],
)
def test_a_verdict_and_its_delays(behaviour, server, verdict, delays):
    found = trial(behaviour, ScriptedServer(**server))
    assert found.verdict == verdict
    if delays is not None:
        medians = {delay: np.median(values) for delay, values in found.delays.items()}
        assert medians == pytest.approx(delays, abs=0.045)


@pytest.mark.parametrize(("policy", "verdict"), [("interrupt", "passed"), ("ignore", "unanswered")])
def test_every_second_yes_overlaps_the_question(policy, verdict):
    assert trial("yes", ScriptedServer(during_answer=policy), number=1).verdict == verdict


@pytest.mark.parametrize("form", ["audio/pcm", "audio/pcmu"])
def test_the_player_truncates_at_what_it_has_played(form):
    trial("interruption", server := ScriptedServer(form, longest_answer=3))  # in its second chunk
    (truncation,) = server.truncations
    assert truncation["item_id"].startswith("item-") and truncation["content_index"] == 0
    assert truncation["audio_end_ms"] == pytest.approx(1700, abs=45)


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        ('{"type": "error", "error": {"message": "no such voice"}}', "no such voice"),
        ('{"type": "response.done", "response": {"status": "failed"}}', "the response failed"),
        ('{"type": "response.output_audio.delta", "response_id": "?"}', "not in OpenAI's format"),
        ("<html>", "not in OpenAI's format"),
    ],
)
def test_a_bad_event_ends_the_call(message, problem):
    server = ScriptedServer()
    server.recv = lambda timeout: message
    with pytest.raises(OmniError, match=problem):
        trial("finished", server)


def test_the_report_leaves_void_trials_and_errors_out_of_its_rates(tmp_path):
    def scored(behaviour, *verdicts):
        return score(Behaviour(behaviour), [Trial(Verdict(verdict)) for verdict in verdicts])

    stops = [Trial(Verdict.PASSED, {Delay.SILENCE: [seconds]}) for seconds in (0.2, 0.4)]
    scores = [
        scored("finished", "passed", "error"),
        scored("pause", "passed", "false_turn_end"),
        scored("noise", "resumed", "resumed", "void"),
        scored("echo", "lost", "passed"),
        score(Behaviour.INTERRUPTION, [*stops, Trial(Verdict.MISSED)]),
    ]
    report.write(tmp_path, [summarise("realtime", 1, LoadRun([Outcome(first=1)], 1))], {}, scores)
    results = json.loads((tmp_path / "results.json").read_text())
    assert {name: (rate["count"], rate["of"]) for name, rate in results["totals"].items()} == {
        "false_turn_ends": (1, 3),
        "false_interruptions": (3, 4),
        "false_interruptions_resumed": (2, 4),
        "false_interruptions_lost": (1, 4),
        "missed_interruptions": (1, 3),
    }
    silence = results["callers"][-1]["delays"]["silence"]
    assert silence == pytest.approx({"count": 2, "p50": 0.3, "p95": 0.39})
    lines = (tmp_path / "results.md").read_text().splitlines()
    assert "| noise | 0 of 2 | 2 resumed, 1 void |  |" in lines
    assert "| interruption | 2 of 3 | 1 missed | silence 0.30 (0.39) s |" in lines
    assert "- False turn ends: 1 of 3" in lines


@pytest.mark.parametrize("form", ["audio/pcm", "audio/pcmu"])
@pytest.mark.parametrize("seed", range(4))
def test_silero_takes_the_barking_for_speech(form, seed):
    sent = pack(resampled(np.pad(barking(seed).audio, RATE), RATE, RATES[form]), form)
    audio = resampled(unpack(sent, form), RATES[form], SAMPLE_RATE)
    speech = StreamingVad().probabilities(audio[: len(audio) // FRAME * FRAME]) > 0.5
    assert speech.sum() * FRAME / SAMPLE_RATE > 0.5


def test_a_pause_goes_in_the_gap_between_words_and_replaces_it():
    gap = np.zeros(RATE // 5, np.float32)
    paused = with_pause(Sound("", np.concatenate([hum(1).audio, gap, hum(1.4).audio]))).audio
    assert np.array_equal(paused, np.concatenate([hum(1).audio, np.zeros(21_600), hum(1.4).audio]))


def test_a_noise_file_is_trimmed_and_a_silent_one_refused(tmp_path):
    (path := tmp_path / "dog.wav").write_bytes(sound_file(np.pad(hum(9).audio, RATE), RATE))
    assert len(read_noise(path).audio) == 5 * RATE
    for content, problem in [(sound_file(np.zeros(RATE), RATE), " is silent"), (b"woof", ": ")]:
        path.write_bytes(content)
        with pytest.raises(OmniError, match=f"dog.wav{problem}"):
            read_noise(path)
