"""What can be checked of the images without building them."""

import re
import shutil
import subprocess

import pytest

from tests.cluster.nodes import cluster
from tests.e2e.servers import ROOT

pytestmark = pytest.mark.slow
TOOLS = ROOT / ".tools/bin"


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


def test_the_programs_that_it_installs_can_run_the_readiness_probe(tmp_path):
    script = (ROOT / "k8s/images/install.sh").read_text()
    programs = re.search('PROGRAMS="(.+)"', script)[1].split()
    subprocess.run(["apt-get", "install", "--simulate", *programs], check=True)
    for program in programs:
        (tmp_path / program).symlink_to(shutil.which(program))
    with cluster(tmp_path) as made:
        made.deploy(layout=None, application={"import_path": "tests.cluster.pretend:build"})
        probe = f"wget -q -O- {made.url}/-/healthz | grep success"
        subprocess.run(["bash", "-c", probe], env={"PATH": str(tmp_path)}, check=True)
