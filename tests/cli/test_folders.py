"""`omni-ray transcribe` and `speak` on files and folders."""

import asyncio
import io
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.archive import progress
from omni_ray.cli import workers
from omni_ray.cli.folders.ledger import LEDGER_NAME
from omni_ray.cli.folders.long_speech import halves
from omni_ray.runtime.priority import Priority
from tests.archive.support import command, tree, write_tree
from tests.scripted import Stages, vocoder
from tests.support import SENTENCES, encoded, samples, serving, sound_file, until, wer


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def clips(api):
    return [api.say(sentence) for sentence in SENTENCES[:3]]


@pytest.fixture
def scripted(capsys):
    """The command, against a server that says each number in a text as 0.1 s at that level."""
    stages = Stages()
    with serving(stages.pipeline, limits={"speech_characters": 40}) as server:
        yield SimpleNamespace(run=partial(command, capsys, server), stages=stages, url=server.url)


def numbers(wav):
    return soundfile.read(io.BytesIO(wav), dtype="int16")[0][1200::2400].tolist()


def test_an_archive_is_mirrored_and_a_second_run_does_the_rest(api, clips, capsys, tmp_path):
    odd = os.fsdecode(b"caf\xe9 [1]*\n.wav")
    files = {"2024/q1/a.wav": clips[0], odd: clips[1], "bad\x1b.mp3": b"?", "cover.jpg": b""}
    source = write_tree(tmp_path / "in", files)
    run = partial(command, capsys, api, "transcribe", "in", "-o", "out", "--format", "srt")

    first, results = run(), tree(tmp_path / "out")
    assert (first.status, first.out) == (1, "")
    assert "in/bad\\x1b.mp3: the file is damaged, or is in no known format\n" in first.err
    assert "left out 1 file that is not audio or video (.jpg)" in first.err
    assert set(results) == {"2024/q1/a.srt", odd.replace(".wav", ".srt")}
    assert results["2024/q1/a.srt"].decode() == api.hear(clips[0], response_format="srt")

    (tmp_path / "out/2024/q1/a.srt").write_text("corrected")
    write_tree(source, {"bad\x1b.mp3": clips[2]})
    second = run()
    assert second.status == 0 and "1 done in" in second.err and "2 done before" in second.err
    assert tree(tmp_path / "out")["2024/q1/a.srt"] == b"corrected"
    assert b"window" in tree(tmp_path / "out")["bad\x1b.srt"]


def test_one_recording_goes_to_the_terminal_or_a_file(api, clips, capsys, tmp_path):
    write_tree(tmp_path, {"a.wav": clips[0], "b.wav": clips[1]})
    run = partial(command, capsys, api, "transcribe")
    assert wer(SENTENCES[0], run("a.wav").out) == 0
    assert run("a.wav", "-o", "one.vtt").status == run("b.wav", "-o", "one.vtt").status == 0
    assert (tmp_path / "one.vtt").read_text() == api.hear(clips[1], response_format="vtt")
    assert run("c.wav").err == "omni-ray: c.wav: No such file or directory"
    for several in (["a.wav", "b.wav"], ["."], [".", "-o", "one.vtt"]):
        assert "need a folder for the results" in run(*several).err


@pytest.mark.parametrize("kind", ["wav", "video"])
def test_a_file_past_the_upload_limit_is_sent_as_its_sound(pipeline, clips, capsys, tmp_path, kind):
    audio, rate = samples(clips[0])
    if kind == "wav":
        data = sound_file(np.stack([audio.repeat(4)] * 2, 1), 4 * rate, subtype="FLOAT")
    else:
        data = encoded(audio, rate, "mp4", "aac", video=True) + b"\0\0\0\0free" + bytes(2**23)
    write_tree(tmp_path, {"big": data})
    with serving(pipeline, limits={"audio_bytes": 200_000}) as server:
        heard = command(capsys, server, "transcribe", "big").out
    assert "children played in the garden until dinner" in heard


def test_chapters_become_files_and_only_what_changed_is_done_again(scripted, tmp_path):
    book = {"1.md": "---\ntitle: 9\n---\n1 2", "part/2.txt": "\ufeff3\r\n4", "3.md": b"\xe9"}
    source = write_tree(tmp_path / "book", book)
    run = partial(scripted.run, "speak", "book", "-o", "audio", "--format", "wav")

    def spoken():
        return {name: numbers(wav) for name, wav in tree(tmp_path / "audio").items()}

    first = run()
    assert first.status == 1 and "book/3.md: it is not UTF-8 text" in first.err
    assert spoken() == {"1.wav": [1, 2], "part/2.wav": [3, 4]}
    assert {call.request["priority"] for call in scripted.stages["talker"].calls} == {Priority.BULK}

    write_tree(source, {"1.md": "5", "3.md": "6"})
    assert run().status == 0 and len(scripted.stages["talker"].calls) == 4
    assert spoken() == {"1.wav": [5], "part/2.wav": [3, 4], "3.wav": [6]}
    assert run().status == 0 and len(scripted.stages["talker"].calls) == 4
    assert run("--overwrite").status == 0 and len(scripted.stages["talker"].calls) == 7


def test_a_result_is_replaced_only_if_nothing_is_lost(scripted, tmp_path):
    write_tree(
        tmp_path, {"jan/a.txt": "1", "jan/b.txt": "2", "feb/a.txt": "3", "out/b.wav": "mine"}
    )

    def run(source, *flags):
        return scripted.run("speak", source, "-o", "out", "--format", "wav", *flags)

    ran, calls = run("jan"), scripted.stages["talker"].calls
    assert ran.status == 0 and "kept out/b.wav, which was there already" in ran.err
    ran = run("feb")
    assert ran.status == 1 and f"out/a.wav was made from {tmp_path}/jan/a.txt" in ran.err
    shutil.copytree("jan", "copy", copy_function=shutil.copyfile)
    assert run("copy").status == 0 and len(calls) == 1
    assert run("jan", "--speed", 2).status == 0 and len(calls) == 2
    results = tree(tmp_path / "out")
    assert (numbers(results["a.wav"]), results["b.wav"]) == ([1], b"mine")

    write_tree(tmp_path, {"out/a.wav": "edited"})
    assert run("jan", "--speed", 2).status == 0
    assert "out of date, but has been edited" in run("jan").err and len(calls) == 2
    assert run("feb", "--overwrite").status == 0 and numbers(tree(tmp_path / "out")["a.wav"]) == [3]


def test_version_1_of_the_ledger_is_read_past_a_line_that_was_cut(scripted, tmp_path):
    ledger = Path(__file__).with_name("ledger_1.jsonl").read_bytes()
    files = {"in/a.txt": "1", "in/b.txt": "2", "out/a.wav": "?"}
    write_tree(tmp_path, files | {f"out/{LEDGER_NAME}": ledger + ledger[:50]})
    for summary in ("1 done in", "2 done before"):
        ran = scripted.run("speak", "in", "-o", "out", "--format", "wav")
        assert ran.status == 0 and summary in ran.err and "kept" not in ran.err


def test_an_output_that_cannot_be_right_is_refused_before_any_request(scripted, tmp_path):
    write_tree(tmp_path, {"in/a.txt": "1", "a.wav": "?"})
    for arguments, cause in {
        "speak in -o a.wav/sub": "cannot write to the folder a.wav/sub",
        "speak in/b.md -o a.wav": "there is no file 'in/b.md'",
        "transcribe a.wav -o a.srt --format json": "must end in .json",
        "transcribe a.wav -o a.md": "must end in .txt, or for a folder in a slash",
    }.items():
        assert cause in scripted.run(*arguments.split()).err
    assert not scripted.stages["talker"].calls and set(tree(tmp_path)) == {"in/a.txt", "a.wav"}


def test_a_link_or_a_pipe_is_written_through_and_not_replaced(scripted, tmp_path):
    (tmp_path / "link.wav").symlink_to("real.wav")
    os.mkfifo("pipe.wav")
    with os.fdopen(os.open("pipe.wav", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        for name in ("link.wav", "pipe.wav"):
            assert scripted.run("speak", "7", "-o", name).status == 0
        assert numbers(pipe.read()) == numbers((tmp_path / "real.wav").read_bytes()) == [7]


def test_words_are_spoken_unless_they_plainly_name_a_text_file_or_a_folder(scripted, tmp_path):
    write_tree(tmp_path, {"7/10.md": "3", "7/9.md": "2", "8": "5", "a.txt": "1"})

    def said(*sources):
        assert scripted.run("speak", *sources).status == 0
        return numbers((tmp_path / "speech.wav").read_bytes())

    assert (said("7"), said("8"), said("0" * 39 + "4")) == ([7], [8], [4])
    assert (said("a.txt"), said("7/"), said("a.txt", "7")) == ([1], [2, 3], [1, 2, 3])
    assert "put a text in quotes" in scripted.run("speak", "1", "2").err
    assert "must end in one of" in scripted.run("speak", "1" * 300, "-o", "out").err
    write_tree(tmp_path, {"7/11.md": ""})
    assert "7/11.md: it has no text" in scripted.run("speak", "7/", "-o", "book.wav").err
    assert not (tmp_path / "book.wav").exists()


def test_a_text_past_the_servers_limit_is_joined_with_a_paragraphs_pause(scripted, tmp_path):
    first, second = list(range(100, 130)), list(range(200, 230))
    write_tree(tmp_path, {"long.txt": "\n\n".join(" ".join(map(str, p)) for p in (first, second))})
    assert scripted.run("speak", "long.txt").status == 0
    assert numbers((tmp_path / "speech.wav").read_bytes()) == [*first, *[0] * 10, *second]


@given(st.text("ab .。\n", max_size=40))
def test_halves_lose_nothing_and_are_both_shorter(text):
    if parts := halves(text):
        assert "".join((parts.first + parts.second).split()) == "".join(text.split())
        assert parts.first and parts.second
    else:
        assert len(text.strip()) < 2


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--voice", "nobody"], "no voice"),
        (["--speed", "9"], "speed"),
        (["--model", "x"], "no model"),
    ],
)
def test_a_fault_of_the_flags_is_said_once(scripted, tmp_path, flags, cause):
    write_tree(tmp_path, {f"in/{n}.txt": "1" for n in range(30)})
    ran = scripted.run("speak", "in", "-o", "out", *flags)
    assert (ran.status, ran.err.count(cause)) == (1, 1) and "30 left" in ran.err


def test_a_keys_limit_fails_no_file_and_a_wrong_key_stops_the_run(capsys, tmp_path, monkeypatch):
    write_tree(tmp_path, {f"in/{n}.txt": str(n) for n in range(1, 21)})
    (keys := tmp_path / "keys.yaml").write_text("alice: {key: a, requests: 1}")
    with serving(Stages().pipeline, keys_file=keys) as server:
        run = partial(command, capsys, server, "speak", "in", "-o", "out", "--format", "wav")
        assert "OMNI_RAY_API_KEY" in run().err and not tree(tmp_path / "out")
        monkeypatch.setenv("OMNI_RAY_API_KEY", "a")
        assert run().status == 0
    done = {name: numbers(wav) for name, wav in tree(tmp_path / "out").items()}
    assert done == {f"{n}.wav": [n] for n in range(1, 21)}


def test_a_broken_transfer_leaves_no_file(capsys, tmp_path, monkeypatch):
    async def breaking(call):
        async for chunk in vocoder(call):
            if chunk["audio"][0] == 13 / 2**15:
                raise RuntimeError("unlucky")
            yield chunk

    monkeypatch.setattr(workers, "RETRY_SECONDS", 0)
    write_tree(tmp_path, {"in/a.txt": "1 " * 50 + "13", "in/b.txt": "2"})
    with serving(Stages(vocoder=breaking).pipeline) as server:
        ran = command(capsys, server, "speak", "in", "-o", "out", "--format", "wav")
    assert ran.status == 1 and "in/a.txt: " in ran.err
    assert set(tree(tmp_path / "out")) == {"b.wav"}


def test_ctrl_c_keeps_what_is_done_and_waits_for_no_request(tmp_path):
    async def hanging(call):
        async for chunk in vocoder(call):
            yield chunk
            if chunk["audio"][0] == 13 / 2**15:
                await asyncio.Event().wait()

    write_tree(tmp_path, {"in/a.txt": "13", "in/b.txt": "2"})
    with serving(Stages(vocoder=hanging).pipeline) as server:
        code = "import signal; signal.signal(2, signal.default_int_handler)\n"
        code += "from omni_ray.cli import main; main()"
        arguments = [sys.executable, "-c", code, "speak", "in", "-o", "out", "--url", server.url]
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
            until((tmp_path / "out/b.mp3").exists)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130 and " left" in process.stderr.read()
    assert set(tree(tmp_path / "out")) == {"b.mp3"}


def test_the_time_left_follows_the_work_and_not_the_count_of_files(capsys, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    now, seen = 0, []
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.01)
    with progress.Progress(files=3, work=1100) as shown:
        now = 30
        shown.fail("bad.wav", "damaged", 1000)
        shown.succeed(25)
        until(lambda: seen.append(capsys.readouterr().err) or "01:30" in seen[-1])
    assert "2/3 files, 25%, 01:30 left\n" in "".join(seen)
    assert shown.summary(skipped=4) == "1 done in 00:30, 4 done before, 1 failed, 1 left"
