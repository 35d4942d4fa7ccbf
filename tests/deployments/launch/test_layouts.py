import subprocess

import pytest
import yaml

from deployments.launch.layouts import FOLDER, find_config
from deployments.launch.preflight import prepare, read_config
from omni_ray.errors import ConfigError
from omni_ray.stages import STAGES
from tests.e2e.servers import BIN

CONFIGS = sorted(path.stem for path in FOLDER.glob("*.yaml"))


def entries(config, layout=None):
    (application,) = read_config(find_config(str(config)), {}, layout)["applications"]
    return {entry["name"]: entry for entry in application.get("deployments", ())}


def gpus(config, layout=None):
    options = {name: e.get("ray_actor_options", {}) for name, e in entries(config, layout).items()}
    return {name: given["num_gpus"] for name, given in options.items() if "num_gpus" in given}


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("layout", ["nodes", "nvidia", "rocm", "mixed"])
def test_every_config_fits_every_cluster_layout(config, layout):
    if layout != "nodes" and not gpus(config):
        with pytest.raises(ConfigError, match="gives no stage `num_gpus`"):
            entries(config, layout)
        return
    found = entries(config, layout)
    fewer = {"qwen3-asr": ["encoder", "thinker"], "cosyvoice3": ["encoder", "talker", "vocoder"]}
    fewer["whisper"] = fewer["qwen3-asr"]
    assert list(found) == ["gateway", *fewer.get(config, STAGES)]
    assert gpus(config, layout).keys() == gpus(config).keys()
    for name, entry in found.items():
        selector = entry["ray_actor_options"]["label_selector"]
        assert selector["stage"] == name
        assert ("gpu" in selector) == (name in gpus(config) and layout != "nodes")
        assert ("policy" in entry["autoscaling_config"]) == (name != "gateway")


@pytest.mark.parametrize(
    ("config", "layout"),
    [
        ("qwen3-omni", "one-gpu"),
        ("qwen3-asr", None),
        ("gpu-cascade", None),
        ("cosyvoice3", None),
        ("minicpm-o", None),
    ],
)
def test_the_shares_of_one_gpu_add_up(config, layout):
    assert sum(gpus(config, layout).values()) == pytest.approx(1)


def test_a_layout_keeps_a_tensor_parallel_thinkers_gpus(tmp_path):
    config = yaml.safe_load(find_config("gpu-cascade").read_text())
    config["applications"][0]["deployments"][1]["ray_actor_options"]["num_gpus"] = 2
    (path := tmp_path / "own.yaml").write_text(yaml.safe_dump(config))
    assert gpus(path, "rocm") == {"encoder": 1, "thinker": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: nowhere", "these layouts ship: mixed, nodes"),
        ("extends: SELF", "extends itself"),
        ("stage: {}", "stage: unknown key"),
        ("stages: {singer: {}}", "stages.singer"),
        ("stages: {talker: {num_replica: 2}}", "is it 'num_replicas'"),
        ("stages: {talker: {ray_actor_options: 3}}", "ray_actor_options"),
        ("serve: {applications: 3}", "applications"),
        ("application: {import_path: null}", "import_path"),
        ("stages: {talker: {autoscaling_config: {min_replica: 2}}}", "is it 'min_replicas'"),
        ("{extends: nodes, gateway: {autoscaling_config: {min_replicas: 9}}}", "max_replicas"),
        ("extends: layout.yaml", "extends itself"),
        ("[", "cannot read"),
        ("", "layout.yaml"),
    ],
)
def test_a_bad_layout_is_explained(tmp_path, text, message):
    (path := tmp_path / "layout.yaml").write_text(text.replace("SELF", str(path)))
    with pytest.raises(ConfigError, match=message):
        entries("omni", str(path))


def test_a_clusters_layout_is_refused_on_one_machine_before_any_download():
    config = read_config(find_config("qwen3-omni"), {"host": "127.0.0.1", "port": 0}, "rocm")
    with pytest.raises(ConfigError, match=r"needs a node labelled stage=gateway.*--address"):
        prepare(config)


def test_the_command_prints_a_config_that_means_the_same(tmp_path):
    text = subprocess.check_output([BIN / "omni-ray", "config", "qwen3-omni", "--layout", "mixed"])
    (path := tmp_path / "serve.yaml").write_bytes(text)
    assert entries(path) == entries("qwen3-omni", "mixed")


def own_config(folder, **args):
    application = {"name": "omni", "import_path": "deployments.app:build", "args": args}
    (path := folder / "own.yaml").write_text(yaml.safe_dump({"applications": [application]}))
    return path


def test_a_layout_places_the_stages_in_the_models_spec(tmp_path, tiny_cosy):
    config = own_config(tmp_path, tts=str(tiny_cosy))
    assert list(entries(config, "nodes")) == ["gateway", "encoder", "talker", "vocoder"]


def test_a_model_that_is_only_on_the_cluster_gets_its_roles_stages(tmp_path, caplog):
    config = own_config(tmp_path, tts="/data/models/elsewhere")
    assert list(entries(config, "nodes")) == ["gateway", "talker", "vocoder"]
    assert "is not a folder; so placing each role's usual stages" in caplog.text
