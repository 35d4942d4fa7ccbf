"""The CPU image, built and run, and the GPU images' script. Run by `make test-image`."""

import json
import re
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.e2e.servers import ROOT, START_SECONDS
from tests.k8s.buildah import BASE, WHEEL_VOLUMES, Buildah, loopback_only, torch_index
from tests.k8s.manifests import COMPOSE, PROBE
from tests.support import until, words

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
DASHBOARD = (ROOT / "k8s/base/dashboard.json").read_text()


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    made = Buildah(tmp_path_factory.mktemp("buildah"))
    try:
        made.make_base()
        yield made
    finally:
        made.remove_all()


@pytest.fixture(scope="module")
def image(buildah):
    return buildah.build("cpu", TORCH_INDEX=torch_index(), MODELS="omni")


class Container:
    """A new container of an image, whose commands have the image's user and environment."""

    def __init__(self, buildah, image, network=()):
        self._buildah, self._network = buildah, network
        self._name = buildah("from", "--pull-never", image)

    def command(self, *command, options=()):
        return [*self._network, *self._buildah.run_command(self._name, *command, options=options)]

    def output(self, *command, options=()):
        return subprocess.check_output(self.command(*command, options=options), text=True).strip()

    def succeeds(self, *command):
        return subprocess.run(self.command(*command)).returncode == 0


@pytest.fixture
def offline(buildah, image):
    with loopback_only() as network:
        yield Container(buildah, image, network)


@contextmanager
def serving(container, command, log):
    """Yields buildah's process and the server's, once the server says that it is ready."""

    def ready():
        assert outer.poll() is None, log.read_text()
        return "Ready at" in log.read_text()

    # No name resolves here, and the hub's client would spend long on finding that out.
    options = ["--env=HF_HUB_OFFLINE=1", "--env=OMNI_RAY_VOICE_STORE=/data/voices"]
    with log.open("w") as file:
        outer = subprocess.Popen(
            container.command(*command, options=options), stdout=file, stderr=file
        )
    try:
        until(ready, START_SECONDS)
        inside = psutil.Process(outer.pid).children(recursive=True)
        yield outer, next(it for it in inside if "deployments.launch.run" in it.cmdline())
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(outer.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        outer.wait(60)


def test_its_command_answers_a_spoken_turn_offline_as_its_user(buildah, image, offline, tmp_path):
    config = json.loads(buildah("inspect", "--type=image", image))["OCIv1"]["config"]
    with serving(offline, config["Cmd"], tmp_path / "server.log") as (outer, server):
        assert {it.uids().real for it in [server, *server.children(recursive=True)]} == {1000}
        assert offline.succeeds(*COMPOSE["healthcheck"]["test"][1:])
        assert offline.succeeds(*PROBE["exec"]["command"])
        offline.output("omni-ray", "speak", "What is the capital of France?")
        answer = offline.output("omni-ray", "chat", "--audio=speech.wav", "--output=answer.wav")
        heard = offline.output("omni-ray", "transcribe", "answer.wav")
        print(f"It answered {answer!r}, and that sounds like {heard!r}")
        assert "paris" in words(answer) and "paris" in words(heard)
        usage = set(re.findall(r"ray_omni_usage_\w+", DASHBOARD))
        scrape = ["wget", "--quiet", "--output-document=-", "http://127.0.0.1:8000/metrics"]
        assert usage and until(lambda: usage <= set(re.findall(r"\w+", offline.output(*scrape))))
        server.terminate()
        assert outer.wait(int(COMPOSE["stop_grace_period"].removesuffix("s"))) == 0


def test_its_user_can_write_to_the_volumes_folders(offline):
    for folder in (volume.split(":")[1] for volume in COMPOSE["volumes"]):
        assert offline.succeeds("touch", f"{folder}/file")


def test_no_import_compiles_anything(offline):
    imports = "import deployments.app, omni_ray.cli, onnxruntime, torch, transformers"
    log = offline.output("sh", "-c", f"python -v -c '{imports}' 2>&1")
    assert len(re.findall(r"# code object from '.*\.pyc'", log)) > 1000
    assert re.findall(r"# code object from .*\.py$", log, re.MULTILINE) == []


# As vLLM's image has them: torch pins one NCCL, and another is installed.
AS_IN_VLLMS_IMAGE = r"""
site=$(python3 -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
installed() {
    info=$site/$1-$2.dist-info && mkdir -p "$info"
    printf 'Metadata-Version: 2.1\nName: %s\nVersion: %s\n%s\n' "$@" > "$info/METADATA"
    touch "$info/RECORD"
}
installed torch 2.13.0+cu130 'Requires-Dist: nvidia-nccl-cu13==2.29.7'
installed nvidia_nccl_cu13 2.30.7 ''
echo six==1.16.0 > /etc/uv-overrides.txt
export UV_OVERRIDE=/etc/uv-overrides.txt
cd /src
FOR_GPU=1 sh k8s/images/install.sh --dry-run '.[s3,vllm,watermark]' 2>&1
python --version
"""


def test_the_gpu_images_script_keeps_the_bases_nccl_and_overrides(buildah):
    """With stand-ins for the base's packages, and a dry run of the large install."""
    options = [*WHEEL_VOLUMES, f"--volume={ROOT}:/src:ro"]
    log = Container(buildah, BASE).output("sh", "-ec", AS_IN_VLLMS_IMAGE, options=options)
    changes = dict(re.findall(r"^ [+-] ([\w-]+)==(\S+)", log, re.MULTILINE))
    assert "vllm" in changes and changes["six"] == "1.16.0"
    assert not {"torch", "nvidia-nccl-cu13"} & changes.keys()
    assert log.splitlines()[-1].startswith("Python 3")
