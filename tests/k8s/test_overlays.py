"""The rendered overlays, before a real kube-apiserver. Run by `make test-k8s CRD=PATH`."""

import os
import subprocess
from contextlib import ExitStack
from functools import cache

import pytest
import yaml

from deployments.launch.preflight import read_config
from deployments.placement import matches
from k8s.serve_configs import OVERLAYS
from omni_ray.config import Args
from tests.e2e.servers import ROOT, free_port
from tests.support import until

pytestmark = pytest.mark.slow
TOOLS = ROOT / ".tools/bin"
GPU_KEYS = {"nvidia": "nvidia.com/gpu", "rocm": "amd.com/gpu"}


@cache
def rendered(overlay):
    text = subprocess.check_output([TOOLS / "kustomize", "build", ROOT / "k8s/overlays" / overlay])
    return list(yaml.safe_load_all(text))


def service(overlay):
    return next(item for item in rendered(overlay) if item["kind"] == "RayService")


def groups(overlay):
    config = service(overlay)["spec"]["rayClusterConfig"]
    return {
        "head": config["headGroupSpec"],
        **{g["groupName"]: g for g in config["workerGroupSpecs"]},
    }


@pytest.fixture(scope="module")
def apply(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apiserver")
    store, peers, port = f"http://127.0.0.1:{free_port()}", free_port(), free_port()
    (folder / "tokens").write_text("test,admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True)
    etcd = ["etcd", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls=http://127.0.0.1:{peers}"]
    server = ["kube-apiserver", f"--etcd-servers={store}", f"--secure-port={port}", "--cert-dir=."]
    server += [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--token-auth-file=tokens",
    ]
    server += ["--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount"]
    server += ["--service-account-key-file=key", "--service-account-signing-key-file=key"]
    server += ["--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"]
    client = [TOOLS / "kubectl", f"--server=https://127.0.0.1:{port}", "--token=test"]
    client += ["--insecure-skip-tls-verify", f"--kubeconfig={os.devnull}", f"--cache-dir={folder}"]

    def kubectl(*arguments, text=None):
        return subprocess.run([*client, *arguments], input=text, text=True, capture_output=True)

    def applied(*items, dry_run="server"):
        flags = [
            "--server-side",
            "--validate=strict",
            "--warnings-as-errors",
            f"--dry-run={dry_run}",
        ]
        result = kubectl("apply", *flags, "--filename=-", text=yaml.safe_dump_all(items))
        return result.stderr if result.returncode else ""

    with ExitStack() as running, (folder / "log").open("w") as log:
        for program, *flags in (etcd, server):
            process = subprocess.Popen(
                [TOOLS / program, *flags], cwd=folder, stdout=log, stderr=log
            )
            running.enter_context(process)
            running.callback(process.kill)
        until(lambda: kubectl("get", "--raw=/readyz").returncode == 0)
        for path in filter(None, (os.environ["CRD"], os.environ.get("MONITOR_CRD"))):
            kubectl("apply", "--server-side", f"--filename={path}").check_returncode()
        until(
            lambda: kubectl("wait", "--for=condition=Established", "crd", "--all").returncode == 0
        )
        assert applied(rendered("cpu")[0], dry_run="none") == ""  # the namespace
        yield applied


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_apiserver_accepts_it(apply, overlay):
    unknown = () if os.environ.get("MONITOR_CRD") else ("PodMonitor",)
    assert apply(*(item for item in rendered(overlay) if item["kind"] not in unknown)) == ""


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
        assert scaling["max_replicas"] <= group["maxReplicas"]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_it_keeps_the_operators_rules_which_the_schema_lacks(overlay):
    for name, group in groups(overlay).items():
        spec = group["template"]["spec"]
        assert "labels" not in group["rayStartParams"] and "restartPolicy" not in spec
        (container,) = spec["containers"]
        assert container["image"] == f"omni-ray:{overlay}"
        ports = [port["name"] for port in container.get("ports", ())]
        assert ports == ["gateway"] * (name == "gateway")
