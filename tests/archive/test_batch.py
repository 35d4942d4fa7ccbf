"""`omni-ray batch`, with its worker in this process in place of Ray Data's pool."""

import asyncio
import json
import os
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deployments.batch import driver
from deployments.batch.driver import BatchRun
from deployments.batch.pool import BLOCK_AUDIO_BYTES, blocks_of
from deployments.batch.sizing import PoolOptions, PoolSize, stage_plans, worker_gpus
from omni_ray.archive.job import BatchJob, TaskOptions
from omni_ray.archive.listing import InputFile
from omni_ray.archive.worker import BatchWorker
from omni_ray.config import Args
from omni_ray.errors import OmniError
from tests.archive.support import jsonl, tree, write_tree
from tests.support import ASR, LLM, SENTENCES, THREADS, TTS, VOICES, samples

pytestmark = pytest.mark.heavy
MODELS = {"asr": ASR, "llm": LLM, "tts": {"model": TTS, "voices": VOICES}}


@pytest.fixture
def batch(tmp_path, monkeypatch):
    """Runs a batch from `in` to `out`, and gives the names of the files that it worked on."""
    processed = []

    def process_files(job, source, files, size, runtime_env):
        worker = BatchWorker(job, source, stage_plans(job, 0), THREADS, 0)
        processed[:] = [file.name for file in files]

        async def together():
            return await asyncio.gather(*map(worker.process, files))

        return asyncio.run(together())

    def run(args=MODELS, overwrite=False, source="in", **options):
        application = {"name": "omni", "import_path": "deployments.app:build", "args": args}
        (config := tmp_path / "config.yaml").write_text(json.dumps({"applications": [application]}))
        processed.clear()
        job = BatchRun(str(config), source, "out", TaskOptions(**options), overwrite)
        job.run(PoolOptions(), connect=lambda: None, here=True)
        return list(processed)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(driver, "process_files", process_files)
    monkeypatch.setattr("ray.nodes", lambda: [{"Alive": True, "Resources": {"CPU": 2}}])
    return run


def test_the_rows_are_the_servers_and_a_second_run_does_the_rest(batch, api, tmp_path, capsys):
    clips = [api.say(sentence) for sentence in SENTENCES[:2]]
    files = {"a/é [1].wav": clips[0], "bad.mp3": b"?", os.fsdecode(b"\xe9.wav"): clips[0]}
    source = write_tree(tmp_path / "in", files)
    (source / "gone.wav").symlink_to("nothing")
    flags = {"words": True, "diarize": True}
    assert batch(**flags) == ["a/é [1].wav", "bad.mp3"]
    good, bad, gone = jsonl(tmp_path / "out/results.jsonl")
    heard = api.hear(
        clips[0],
        response_format="verbose_json",
        timestamp_granularities=["word"],
        extra_body={"diarize": True},
    )
    assert (good["text"], good["language"], good["duration"]) == (heard.text, "en", heard.duration)
    assert [(it["start"], it["text"]) for it in good["words"]] == [
        (it.start, it.word) for it in heard.words
    ]
    assert [it["end"] for it in good["segments"]] == [it.end for it in heard.segments]
    assert bad["error"] == "the file is damaged, or is in no known format"
    assert gone["error"] == "No such file or directory"
    assert "\\udce9.wav: its name is not UTF-8" in capsys.readouterr().err

    write_tree(source, {"bad.mp3": clips[1]})
    assert batch(**flags) == ["bad.mp3"]
    kept, mended, _ = jsonl(tmp_path / "out/results.jsonl")
    assert kept == good and mended["error"] is None and mended["segments"][0]["speaker"] == "A"
    assert batch(**flags) == []
    with pytest.raises(OmniError, match="--diarize --words; give another output"):
        batch(words=True)
    source.rename(tmp_path / "moved")
    assert batch(source="moved", **flags) == []
    write_tree(tmp_path / "other", {"bad.mp3": bytes(len(clips[1]))})
    with pytest.raises(OmniError, match=r"a row for another 'bad\.mp3', from /.*/in;"):
        batch(source="other", **flags)
    (tmp_path / "moved").rename(source)
    with pytest.raises(OmniError, match=r"has rows of --task transcribe .* or --overwrite"):
        batch(task="translate")
    assert jsonl(tmp_path / "out/results.jsonl")[0] == good


def test_speech_is_the_servers_and_a_deleted_file_is_made_again(batch, api, tmp_path):
    write_tree(tmp_path / "in", {"1.md": SENTENCES[0], "b/2.txt": SENTENCES[1], "3.txt": ""})
    options = {"args": {"tts": MODELS["tts"]}, "seed": 1, "audio_format": "wav", "voice": VOICES[1]}
    batch(**options)
    first, empty, _ = jsonl(tmp_path / "out/results.jsonl")
    audio, rate = samples((tmp_path / "out" / first["audio"]).read_bytes())
    assert audio.tolist() == samples(api.say(SENTENCES[0], voice=VOICES[1]))[0].tolist()
    assert first["duration"] == pytest.approx(len(audio) / rate, abs=0.01)
    assert (empty["error"], empty["audio"]) == ("it has no text", None)

    (tmp_path / "in/3.txt").unlink()
    (tmp_path / "out/results-audio/b/2.wav").unlink()
    assert batch(**options) == ["b/2.txt"]
    write_tree(tmp_path / "in", {"1.md": SENTENCES[0].replace("garden", "meadow")})
    assert batch(**options) == ["1.md"]
    assert batch(**options, overwrite=True) == ["1.md", "b/2.txt"]
    assert len(jsonl(tmp_path / "out/results.jsonl")) == 2
    audio_files = {"results-audio/1.wav", "results-audio/b/2.wav"}
    assert set(tree(tmp_path / "out")) == {"results.jsonl", *audio_files}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"language": "elvish"}, "language"),
        ({"model": "nope"}, "no model 'nope'"),
        ({"voice": "x"}, "--voice is not for --task transcribe"),
        ({"task": "speak", "voice": "nobody"}, "no voice 'nobody'"),
        ({"task": "speak", "speed": 9}, "speed"),
        ({"task": "speak"}, r"found no text or Markdown files, and left out 1 file .* \(.wav\)"),
        ({"args": {"llm": LLM}}, "cannot speak"),
        ({"args": {"asr": ASR, "speaker_encoder": False}, "diarize": True}, "speaker_encoder"),
    ],
)
def test_what_would_fail_on_every_file_is_refused_before_any(batch, tmp_path, options, cause):
    write_tree(tmp_path / "in", {"a.wav": b"?"})
    with pytest.raises(OmniError, match=cause):
        batch(**options)
    assert not (tmp_path / "out").exists()


def test_only_the_tasks_model_is_opened_and_only_limits_that_are_set_apply():
    args = Args(asr=ASR, llm="nobody/nothing", tts="./missing", limits={"audio_seconds": 5})
    job = BatchJob.of(args, TaskOptions())
    assert ([model.spec.name for model in job.models], job.stages) == (
        [ASR],
        ("encoder", "thinker"),
    )
    assert job.args.limits.audio_seconds == 5 and job.args.limits.audio_bytes > 2**40


@pytest.mark.parametrize(
    ("options", "gpus", "nodes", "expected"),
    [
        ({}, 0, [{"CPU": 0}, {"CPU": 8}, {"CPU": 5}], (6, 2)),
        ({"cpus": 4}, 0, [{"CPU": 8}, {"CPU": 5}], (3, 4)),
        ({}, 1, [{"CPU": 64}, {"CPU": 16, "GPU": 4}, {"CPU": 96, "GPU": 1}], (5, 4)),
        ({}, 0.4, [{"CPU": 32, "GPU": 3}], (6, 5)),
        ({}, 1, [{"CPU": 4}], (1, 1)),
        ({"workers": 50}, 0, [{"CPU": 1}], (50, 1)),
    ],
)
def test_the_pool_fills_the_nodes_that_can_run_it(options, gpus, nodes, expected):
    job = SimpleNamespace(model=SimpleNamespace(config=SimpleNamespace(threads=None)))
    size = PoolSize.of(PoolOptions(**options), job, gpus, nodes)
    assert (size.workers, size.cpus) == expected


def test_a_worker_gets_a_gpu_if_the_config_gives_its_stages_one():
    job = BatchJob.of(Args(asr=ASR), TaskOptions())

    def gpus(stage, here=False, **options):
        placed = {"deployments": [{"name": stage, "ray_actor_options": {"num_gpus": 0.5}}]}
        return worker_gpus(PoolOptions(**options), job, placed, here)

    assert (gpus("thinker"), gpus("vocoder"), gpus("thinker", gpus=0.25)) == (1, 0, 0.25)
    with pytest.raises(OmniError, match="`--gpus 0` runs it on the CPU"):
        gpus("thinker", here=True, gpus=64)


@given(st.lists(st.sampled_from([0, 10, BLOCK_AUDIO_BYTES // 3, 2**30]), max_size=80))
def test_blocks_hold_each_file_once_with_the_largest_first(sizes):
    files = [InputFile("", str(n), size) for n, size in enumerate(sizes)]
    blocks = blocks_of(SimpleNamespace(task="transcribe"), files, PoolSize(1, 1, 0, 1))
    assert [file for block in blocks for file in block] == sorted(files, key=lambda it: -it.size)
    assert all(len(it) == 1 or sum(f.size for f in it) <= BLOCK_AUDIO_BYTES for it in blocks)
    assert len(blocks) >= min(len(files), 8)
