"""What can be checked of the images without building them."""

import json
import re
import subprocess

import pytest

from tests.e2e.servers import ROOT
from tests.k8s.manifests import TOOLS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("image", ["cpu", "nvidia", "rocm"])
def test_its_requirements_resolve(image):
    """For ROCm too, against PyPI's vLLM: its own build is only in its image."""
    text = (ROOT / f"k8s/images/{image}.Dockerfile").read_text()
    wanted = re.search(r"install\.sh (.+)", text)[1].replace("'", "").split()
    command = [
        TOOLS / "uv",
        "pip",
        "compile",
        "--python-version=3.12",
        "--quiet",
        *wanted[:-1],
        "-",
    ]
    command += ["--python-platform=x86_64-manylinux_2_35", f"--python={ROOT}/.venv/bin/python"]
    pins = subprocess.check_output(command, input=wanted[-1], cwd=ROOT, text=True)
    assert "\nray==" in pins and ("\nvllm==" in pins) == (image != "cpu")


def test_compose_accepts_its_file_and_passes_on_only_what_is_set():
    command = [TOOLS / "docker-compose", "--file=k8s/compose.yaml", "config", "--format=json"]
    env = {"OMNI_RAY_API_KEYS": "one", "MODELS": "omni"}
    (service,) = json.loads(subprocess.check_output(command, cwd=ROOT, env=env))[
        "services"
    ].values()
    assert service["build"]["args"] == {"MODELS": "omni"}
    assert {name for name, value in service["environment"].items() if value is not None} == {
        "OMNI_RAY_API_KEYS",
        "OMNI_RAY_VOICE_STORE",
    }
    assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
    assert (ROOT / service["build"]["dockerfile"]).is_file()
    assert service["build"]["context"] == str(ROOT)
