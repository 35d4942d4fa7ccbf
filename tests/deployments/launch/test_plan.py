"""`omni-ray plan`, the same check in `serve`, and the layouts that follow from it."""

import json
import re
import shutil

import pytest
import yaml
from cachetools import cached

from deployments.launch import plan
from deployments.launch.fit import ApplicationPlan, Hardware
from deployments.launch.layouts import find_config
from deployments.launch.preflight import prepare, read_config
from deployments.launch.show import rendered
from omni_ray.checkpoint import Checkpoint
from omni_ray.cli.parser import build_parser
from omni_ray.errors import ConfigError
from omni_ray.models.plan import StagePlan
from omni_ray.models.qwen3_omni import Qwen3Omni
from omni_ray.runtime import memory
from omni_ray.runtime.memory import GIB, MIB
from omni_ray.stages import STAGES
from tests.deployments.launch.test_layouts import entries, gpus, own_config
from tests.models.test_memory_plan import write_llm
from tests.support import ASR, LLM, TTS

H100, A100_40, RTX_6000 = 81_559 * MIB, 40_960 * MIB, 72 * GIB


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """Writes the shipped config, for a checkpoint of Qwen3-Omni's real sizes and no weights."""
    from transformers import Qwen3OmniMoeConfig

    from tests.models.test_qwen3_omni_full_size import SIZES

    sizes = Qwen3OmniMoeConfig(**SIZES).to_dict()
    sizes["talker_config"]["speaker_id"] = {"ethan": 0}

    def write(speaks=True, **args):
        folder = tmp_path_factory.mktemp("qwen")
        shutil.copy(Checkpoint.locate(LLM).path("tokenizer_config.json"), folder)
        (folder / "config.json").write_text(json.dumps(sizes | {"enable_audio_output": speaks}))
        config = yaml.safe_load(find_config("qwen3-omni").read_text())
        config["applications"][0]["args"] = {"omni": str(folder), **args}
        (path := folder / "serve.yaml").write_text(yaml.safe_dump(config))
        return str(path)

    with pytest.MonkeyPatch.context() as patch:  # each stage's skeleton is built only once
        once = cached({}, key=lambda _, runtime: runtime.stage)(Qwen3Omni.memory)
        patch.setattr(Qwen3Omni, "memory", once)
        yield write


def serve(monkeypatch, path, layout, count, card):
    monkeypatch.setattr(memory, "gpu_count", lambda: count)
    monkeypatch.setattr(memory, "gpu_bytes", lambda: card)
    prepare(read_config(find_config(str(path)), {"port": 0}, layout, card))


def test_the_plan_gives_each_stages_weights_cache_and_streams(qwen, capsys):
    plan.main(qwen(limits={"requests": 500}), "two-gpu", H100)
    text = capsys.readouterr().out
    rows = {row[0]: row[2:7] for row in map(str.split, text.splitlines()[1:5])}
    weights = [float(row[1]) for row in rows.values()]
    assert weights == pytest.approx([2.21, 57.87, 6.19, 0.80], abs=0.01)
    share, _, _, cache, streams = rows["thinker"]
    assert share == "1" and int(streams) == pytest.approx(float(cache) * 1024 / 192, abs=1)
    assert "It fits on 2 GPUs of 79.6 GiB" in text
    assert "requests 500, sessions 32.\nWarning: limits.requests let in 500" in text


def test_every_model_of_a_list_is_planned_and_placed(tmp_path, capsys):
    folder = write_llm(tmp_path / "llm")
    path = str(own_config(tmp_path, llm=[{"model": folder, "name": name} for name in "ab"]))
    plan.main(path, "one-gpu", H100)
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()[1:3]]
    assert rows == [["thinker", "a", "0.5"], ["thinker", "b", "0.5"]]
    with pytest.raises(ConfigError, match="the thinker needs"):  # one of them would fit
        plan.main(path, "one-gpu", 24 * GIB)
    (application,) = yaml.safe_load(rendered(path, "nodes"))["applications"]
    assert [entry["name"] for entry in application["args"]["llm"]] == ["a", "b"]


def test_without_a_gpu_the_plan_says_what_is_needed(qwen, capsys, monkeypatch):
    monkeypatch.setattr(memory, "gpu_count", lambda: 0)
    plan.main(qwen(), "one-gpu", None)
    assert re.search(r"It needs 1 GPU of at least 7\d\.\d GiB", capsys.readouterr().out)
    plan.main("omni", None, None)
    assert "requests 32, sessions 32." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("layout", "count", "card", "message"),
    [
        (None, 1, H100, r"needs 4 GPUs, and this machine has 1\. --layout one-gpu would fit$"),
        (
            "one-gpu",
            2,
            RTX_6000,
            r"share a GPU need 7.* has 72\.0 GiB\. --layout two-gpu would fit$",
        ),
        ("one-gpu", 1, RTX_6000, "--layout two-gpu would fit, given 2 such GPUs"),
        (None, 4, A100_40, r"thinker needs 6.*No layout has room.*tensor_parallel_size"),
    ],
)
def test_serve_refuses_what_cannot_fit_before_it_looks_for_weights(
    qwen, monkeypatch, layout, count, card, message
):
    with pytest.raises(ConfigError, match=message):
        serve(monkeypatch, qwen(), layout, count, card)


def test_serve_goes_on_to_the_weights_of_what_fits(qwen, monkeypatch):
    with pytest.raises(ConfigError, match=r"has no model\.safetensors"):
        serve(monkeypatch, qwen(), "one-gpu", 1, H100)


@pytest.mark.parametrize(("layout", "total"), [(None, 2), ("one-gpu", 1), ("nvidia", 2)])
def test_a_model_that_cannot_speak_needs_no_change_to_the_config(qwen, layout, total):
    path = qwen(speaks=False)
    assert entries(path, layout).keys() - {"gateway"} == {"encoder", "thinker"}
    assert sum(gpus(path, layout).values()) == pytest.approx(total)


@pytest.mark.parametrize(("layout", "total"), [("one-gpu", 1), ("two-gpu", 2)])
def test_the_layouts_suit_every_family(tmp_path, tiny_cosy, tiny_mini, layout, total):
    for args, placed in [
        ({"tts": str(tiny_cosy)}, {"talker", "vocoder"}),
        ({"omni": str(tiny_mini)}, {"encoder", "thinker", "talker", "vocoder"}),
        ({"asr": ASR, "llm": LLM, "tts": TTS}, {"encoder", "thinker"}),
    ]:
        found = gpus(own_config(tmp_path, **args), layout)
        assert found.keys() == placed and sum(found.values()) == pytest.approx(total)


@pytest.mark.parametrize("layout", ["one-gpu", "nodes"])
def test_cosyvoice3s_encoder_is_placed_and_has_no_gpu(tmp_path, tiny_cosy, layout):
    encoder = entries(own_config(tmp_path, tts=str(tiny_cosy)), layout)["encoder"]
    options = encoder.get("ray_actor_options", {})
    assert "num_gpus" not in options
    assert options.get("label_selector") == ({"stage": "encoder"} if layout == "nodes" else None)


def test_replicas_and_tensor_parallelism_take_their_part_of_the_gpus(tmp_path):
    (layout := tmp_path / "own-layout.yaml").write_text(
        "{shared_gpus: 1, stages: {encoder: {num_replicas: 2}}}"
    )
    found = gpus(own_config(tmp_path, asr=ASR), str(layout))
    assert 0.99 < 2 * found["encoder"] + found["thinker"] < 1 + 1e-9
    llm = {"model": write_llm(tmp_path / "llm"), "engine_args": {"tensor_parallel_size": 2}}
    assert gpus(own_config(tmp_path, llm=llm), "two-gpu") == {"thinker": 2}
    with pytest.raises(ConfigError, match=r"has 2 GPUs, and .* need 3"):
        gpus(own_config(tmp_path, asr=ASR, llm=llm), "two-gpu")


def test_a_layout_that_extends_one_gpu_keeps_its_own_shares(tmp_path):
    (layout := tmp_path / "own-layout.yaml").write_text(
        "{extends: one-gpu, gpu_stages: {encoder: {ray_actor_options: {num_gpus: 0.01}}}}"
    )
    found = gpus(own_config(tmp_path, asr=ASR), str(layout))
    assert found["encoder"] == 0.01 and found["thinker"] < 1


def test_a_model_that_is_only_on_the_cluster_gets_the_usual_shares(tmp_path):
    config = own_config(tmp_path, omni="/data/models/elsewhere")
    assert list(gpus(config, "one-gpu").values()) == [0.06, 0.78, 0.12, 0.04]
    assert gpus(config, "two-gpu")["thinker"] == 1


@pytest.mark.parametrize(
    ("text", "size"), [("80", 79.2), ("141 GB", 139.59), ("24GiB", 24), ("81559MiB", 79.65)]
)
def test_gpu_memory_is_read_as_cards_are_sold_or_exactly(text, size):
    card = build_parser().parse_args(["plan", "--gpu-memory", text]).card
    assert card / GIB == pytest.approx(size, abs=0.01)


@pytest.mark.parametrize("text", ["0", "nan", "81559", "80TB", "H100", ""])
def test_gpu_memory_that_is_no_size_of_a_card_is_refused(text, capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["plan", "--gpu-memory", text])
    assert "such as 80 or 81559MiB" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("shares", "needed"), [((0.6, 0.6, 0.6), 3), ((0.4, 0.6, 0.6), 2), ((0.2, 0.4, 0.4), 1)]
)
def test_fractions_of_a_gpu_are_packed_and_not_added(shares, needed):
    stages = [StagePlan(stage, share, ()) for stage, share in zip(STAGES, shares, strict=False)]
    assert not ApplicationPlan([], {}, Hardware(count=needed), stages).problems
    assert ApplicationPlan([], {}, Hardware(count=needed - 1), stages).problems
