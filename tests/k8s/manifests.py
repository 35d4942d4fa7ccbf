"""The overlays as kustomize renders them, and the compose file."""

import subprocess
from functools import cache

import yaml

from tests.e2e.servers import ROOT

TOOLS = ROOT / ".tools/bin"
COMPOSE = yaml.safe_load((ROOT / "k8s/compose.yaml").read_text())["services"]["omni-ray"]
BASE = yaml.safe_load((ROOT / "k8s/base/rayservice.yaml").read_text())["spec"]["rayClusterConfig"]
PROBE = BASE["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["readinessProbe"]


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
