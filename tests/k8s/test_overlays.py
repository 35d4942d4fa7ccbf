"""The rendered overlays, before a real kube-apiserver. Run by `make test-k8s CRD=PATH`."""

import os

import pytest

from deployments.launch.preflight import read_config
from deployments.placement import matches
from k8s.serve_configs import OVERLAYS
from omni_ray.config import Args
from tests.k8s.control_plane import NAMESPACE, control_plane
from tests.k8s.manifests import groups, rendered, service
from tests.support import until

pytestmark = pytest.mark.slow
GPU_KEYS = {"nvidia": "nvidia.com/gpu", "rocm": "amd.com/gpu"}


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as kubectl:
        kubectl.check("apply", f"--filename={NAMESPACE}")
        yield kubectl


@pytest.fixture
def apply(kube):
    return kube.try_applying


def known(overlay):
    unknown = () if os.environ.get("MONITOR_CRD") else ("PodMonitor",)
    return [item for item in rendered(overlay) if item["kind"] not in unknown]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_apiserver_accepts_it(apply, overlay):
    assert apply(*known(overlay)) == ""


def pod(name, spec):
    metadata = {"name": name, "namespace": "omni-ray"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_its_pods_are_valid_and_meet_the_restricted_standard(apply, overlay):
    assert apply(*(pod(name, g["template"]["spec"]) for name, g in groups(overlay).items())) == ""


def test_the_apiserver_is_strict(apply):
    misspelt = service("cpu") | {"spec": service("cpu")["spec"] | {"serveConfig2": ""}}
    assert "serveConfig2" in apply(misspelt)
    assert "runAsNonRoot" in apply(pod("root", {"containers": [{"name": "a", "image": "a"}]}))


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_its_serve_config_is_valid_and_fits_its_groups(overlay, tmp_path):
    (path := tmp_path / "serve.yaml").write_text(service(overlay)["spec"]["serveConfigV2"])
    config = read_config(path, {})
    (application,) = config["applications"]
    Args.model_validate(application["args"])
    assert config["http_options"] == {"host": "0.0.0.0", "port": 8000}
    for entry in application["deployments"]:
        options, scaling = entry["ray_actor_options"], entry["autoscaling_config"]
        labels = {name: group.get("labels", {}) for name, group in groups(overlay).items()}
        (name,) = (name for name in labels if matches(options["label_selector"], labels[name]))
        group = groups(overlay)[name]
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        assert name == entry["name"]
        assert options.get("num_gpus", 0) == int(limits.get(GPU_KEYS.get(overlay), 0))
        # No edit reaches a live cluster, so there must be room to raise `max_replicas`.
        assert 100 * scaling["max_replicas"] <= group["maxReplicas"]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_it_keeps_the_operators_rules_which_the_schema_lacks(overlay):
    for name, group in groups(overlay).items():
        spec = group["template"]["spec"]
        assert "labels" not in group["rayStartParams"] and "restartPolicy" not in spec
        (container,) = spec["containers"]
        assert container["image"] == f"omni-ray:{overlay}"
        ports = [port["name"] for port in container.get("ports", ())]
        assert ports == ["gateway"] * (name == "gateway")


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_worker_has_our_probe_and_the_head_has_kuberays(overlay):
    probes = {
        name: group["template"]["spec"]["containers"][0].get("readinessProbe")
        for name, group in groups(overlay).items()
    }
    assert probes.pop("head") is None
    assert probes["gateway"] and all(probe == probes["gateway"] for probe in probes.values())


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_keys_file_is_in_an_optional_secret_whose_edits_arrive(overlay):
    spec = groups(overlay)["gateway"]["template"]["spec"]
    (container,) = spec["containers"]
    (volume,) = (volume for volume in spec["volumes"] if "secret" in volume)
    (mount,) = (it for it in container["volumeMounts"] if it["name"] == volume["name"])
    env = {variable["name"]: variable for variable in container["env"]}
    assert volume["secret"] == {"secretName": "omni-ray-keys", "optional": True}
    assert "subPath" not in mount
    assert env["OMNI_RAY_API_KEYS_FILE"]["value"] == f"{mount['mountPath']}/keys.yaml"


def test_deleting_an_overlay_keeps_the_voices_and_the_secrets(kube):
    kube.check("create", "secret", "generic", "omni-ray-api")
    kube.check("apply", "--filename=-", items=known("cpu"))
    kube.check("delete", "--filename=-", "--wait=false", items=known("cpu"))
    for kept in ("namespace/omni-ray", "pvc/omni-ray-voices", "secret/omni-ray-api"):
        assert "deletionTimestamp" not in kube.get(kept)["metadata"]
    assert kube.get("rayservices")["items"] == []
    until(lambda: len(kube.get("pvc")["items"]) == 1)


def test_a_drain_leaves_one_gateway_and_is_not_blocked_by_a_stages_only_pod(kube):
    def budget(group):
        return kube.get(f"pdb/omni-ray-{group}")["status"]

    budgets = [item for item in rendered("cpu") if item["kind"] == "PodDisruptionBudget"]
    kube.check("apply", "--filename=-", items=budgets)
    for name in ("gateway-0", "gateway-1", "thinker-0"):
        group = name.split("-")[0]
        template = groups("cpu")[group]["template"]
        made = pod(name, template["spec"])
        made["metadata"]["labels"] = template["metadata"]["labels"] | {"ray.io/group": group}
        kube.check("create", "--filename=-", items=[made])
        kube.mark_ready(name)
    until(lambda: budget("gateway")["currentHealthy"] == 2 and budget("thinker")["currentHealthy"])
    assert kube.evict("gateway-0") == ""
    assert "disruption budget" in kube.evict("gateway-1")
    assert kube.evict("thinker-0") == ""
