import base64

import numpy as np
import pytest

from omni_ray.cli import reference_models
from omni_ray.cli.eval.seed_tts.layout import read_sentences
from omni_ray.errors import OmniError
from tests.cli.eval.support import NO_FAILURES, WAV, ScriptedServer, evaluate, refusal, write
from tests.support import SENTENCES, VOICES, samples, sound_file

DOWNLOAD = {
    "en/meta.lst": ["e1|Hello.|prompt-wavs/p.wav|It's well-known.", "e2|Hi|prompt-wavs/p.wav|Go!"],
    "en/non_para_reconstruct_meta.lst": ["for|voice|conversion"],
    "zh/meta.lst": ["z1|你好|prompt-wavs/p.wav|这是测试。|wavs/z1.wav"],
    "zh/hardcase.lst": ["z1|你好|prompt-wavs/p.wav|四是四，十是十"],
    "en/prompt-wavs/p.wav": WAV,
    "zh/prompt-wavs/p.wav": WAV,
}


def in_a_preset_voice(server, folder, *flags):
    flags = ("--voice", "ann", "--judge-url", server.url, "--concurrency", 1, *flags)
    return evaluate(server, "seed-tts", folder, *flags)


def test_a_judge_on_another_server_is_not_sent_this_ones_key(scripted, tmp_path, monkeypatch):
    write(tmp_path, DOWNLOAD)
    monkeypatch.setenv("OMNI_RAY_API_KEY", "ours")
    with ScriptedServer().running() as judge:
        in_a_preset_voice(scripted, tmp_path, "--limit", 1)
        in_a_preset_voice(scripted, tmp_path, "--limit", 1, "--judge-url", judge.url)
        monkeypatch.setenv("OMNI_RAY_JUDGE_API_KEY", "theirs")
        in_a_preset_voice(scripted, tmp_path, "--limit", 1, "--judge-url", judge.url)
    assert set(scripted.keys) == {"Bearer ours"}
    assert judge.keys == [None, "Bearer theirs"]


@pytest.fixture
def local_judge(pipeline, monkeypatch):
    """The judge's Whisper is the one that is already loaded."""
    monkeypatch.setattr(reference_models, "_pipeline", lambda role, model: pipeline)


@pytest.mark.parametrize(
    ("path", "groups"),
    [
        ("", ["en", "en", "zh", "zh/hardcase"]),
        ("seedtts_testset", ["en", "en", "zh", "zh/hardcase"]),
        ("seedtts_testset/zh", ["zh", "zh/hardcase"]),
        ("seedtts_testset/zh/hardcase.lst", ["zh/hardcase"]),
    ],
)
def test_the_download_a_language_or_a_list(tmp_path, path, groups):
    write(tmp_path / "seedtts_testset", DOWNLOAD)
    assert [it.group for it in read_sentences(tmp_path / path, needs_prompts=True)] == groups


@pytest.mark.parametrize(
    ("line", "prompt_text"),
    [
        ("a|Hi|p.wav|Say it", "Hi"),
        ("\ufeffa | Hi | p.wav | Say it |\r", "Hi"),
        ("a|Hi|p.wav|Say it|wavs/a.wav", "Hi"),
        ("a.wav|Say it|p.wav", ""),
        ("a|Say it", None),
    ],
)
def test_lines_of_each_length(tmp_path, line, prompt_text):
    write(tmp_path, {"meta.lst": [line, "# a note"], "p.wav": WAV})
    (sentence,) = read_sentences(tmp_path, needs_prompts=prompt_text is not None)
    assert (sentence.id, sentence.text) == ("a", "Say it")
    assert (sentence.prompt and sentence.prompt.text) == prompt_text


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        (["a|Hi|p.wav|Go", "b|Hi|p.wav"], "line 2: it has 3 fields, and the first line has 4"),
        (["a|Hi|p.wav|Either|or"], "line 1: it must be `id"),
        (["a|Hi|p.wav|"], "line 1: it has no text"),
        (["../a|Hi|p.wav|Go"], "line 1: its id"),
        (["a|Hi|gone.wav|Go"], "line 1: there is no file"),
        (["a|Go"], "line 1: it has no prompt to clone; use --voice"),
    ],
)
def test_a_malformed_list_names_its_line(tmp_path, lines, problem):
    with pytest.raises(OmniError, match=f"meta.lst, {problem}"):
        read_sentences(write(tmp_path, {"meta.lst": lines, "p.wav": WAV}), needs_prompts=True)


def test_each_subset_scores_the_mean_of_its_sentences(scripted, tmp_path):
    heard = iter(["it's wellknown", "no", "這是測試", "四是四 是是十"])
    scripted.speak, scripted.transcribe = lambda fields: WAV, lambda fields: next(heard)
    run = in_a_preset_voice(scripted, write(tmp_path, DOWNLOAD), "--save-audio", tmp_path / "saved")
    assert run.scores == {("en", "WER"): 1 / 2, ("zh", "CER"): 0, ("zh/hardcase", "CER"): 1 / 6}
    assert [it["language"] for it in scripted.requests["transcribe"]] == ["en", "en", "zh", "zh"]
    speech = {"model": "theirs", "input": "Go!", "response_format": "wav", "voice": "ann"}
    assert scripted.requests["speak"][1] == speech
    for name in ("en/e1", "en/e2", "zh/z1", "zh/hardcase/z1"):
        saved = samples((tmp_path / f"saved/{name}.wav").read_bytes())[0]
        np.testing.assert_allclose(saved, samples(WAV)[0], atol=1e-4)


def test_the_servers_faults_and_the_judges_are_told_apart(scripted, tmp_path):
    silence = sound_file(np.zeros(8000), 16_000)
    speech = iter([refusal(500), b"", b"{}", silence, WAV, WAV])
    heard = iter([refusal(500), refusal(503), "go"])
    scripted.speak, scripted.transcribe = lambda fields: next(speech), lambda fields: next(heard)
    run = in_a_preset_voice(scripted, write(tmp_path / "en", {"meta.lst": ["a|Go"] * 6}))
    assert run.failures == ["request", "audio", "audio", "audio", "judge", None]
    assert (run.status, run.scores) == (4, {("en", "WER"): 5 / 6})
    assert len(scripted.requests["speak"]) == 6  # the judge alone was asked again


def test_a_preset_voice_has_no_similarity_to_hold_to(scripted, tmp_path, capsys):
    with pytest.raises(SystemExit):
        in_a_preset_voice(scripted, write(tmp_path, DOWNLOAD), "--min-similarity", 0.7)
    assert "not allowed with" in capsys.readouterr().err


def test_piper_cannot_clone_and_passes_in_its_own_voice(api, local_judge, tmp_path):
    prompt = api.say(SENTENCES[0])
    write(tmp_path, {"en/meta.lst": [f"a|{SENTENCES[0]}|p.wav|{SENTENCES[1]}"], "en/p.wav": prompt})
    run = evaluate(api, "seed-tts", tmp_path)
    assert (run.status, run.scores["en", "similarity"]) == (4, 0)
    assert "use --voice" in run.results["samples"][0]["failure"]["message"]
    flags = ("--voice", "alloy", "--extra", '{"seed": 1}', "--threshold", "20%")
    assert evaluate(api, "seed-tts", tmp_path, *flags).status == 0


def test_the_local_judge_must_know_the_language(scripted, local_judge, tmp_path):
    write(tmp_path, {"meta.lst": ["a|Go"]})
    with pytest.raises(SystemExit, match="the judge: the model does not know the language 'zu'"):
        evaluate(scripted, "seed-tts", tmp_path, "--voice", "ann", "--language", "zu")
    assert not scripted.requests


@pytest.mark.extended
def test_the_local_judge_writes_the_sets_language(api, scripted, local_judge, tmp_path):
    speech = api.say("Nee how, shyeh shyeh nee.")
    scripted.speak = lambda fields: speech
    write(tmp_path, {"zh/meta.lst": ["a|你好，谢谢你"]})
    (sample,) = evaluate(scripted, "seed-tts", tmp_path, "--voice", "ann").results["samples"]
    assert any("\u4e00" <= character <= "\u9fff" for character in sample["transcript"])


def test_similarity_tells_the_prompts_speaker_from_another(api, scripted, tmp_path):
    prompts = {f"en/{n}.wav": api.say(SENTENCES[0], voice=voice) for n, voice in enumerate(VOICES)}
    lines = [f"{n}|{SENTENCES[0]}|{n}.wav|{SENTENCES[1]}" for n in range(2)]
    write(tmp_path, {"en/meta.lst": lines, **prompts})
    urls = [f"data:audio/wav;base64,{base64.b64encode(it).decode()}" for it in prompts.values()]
    speech = [api.say(SENTENCES[1], voice=voice) for voice in VOICES]
    scripted.transcribe = lambda fields: SENTENCES[1]

    def similarities(clones, status):
        scripted.speak = lambda fields: clones[urls.index(fields["ref_audio"])]
        flags = ("--judge-url", scripted.url, "--min-similarity", 0.7)
        run = evaluate(scripted, "seed-tts", tmp_path, *flags)
        assert (run.status, run.results["failures"]) == (status, NO_FAILURES)
        return [sample["similarity"] for sample in run.results["samples"]]

    assert min(similarities(speech, 0)) > 0.7 > max(similarities(speech[::-1], 3))
    assert {it["ref_text"] for it in scripted.requests["speak"]} == {SENTENCES[0]}
