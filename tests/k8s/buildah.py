"""Builds and runs our images with buildah, as root, with no registry and no container engine."""

import os
import shutil
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.e2e.servers import ROOT

BASE = "localhost/base"
CERTIFICATES = "/etc/ssl/builder.pem"
# The settings with which this machine reaches its package indexes and the hub.
SETTINGS = ("PIP_", "UV_", "HF_HUB_", "HF_ENDPOINT", "http_proxy", "https_proxy", "no_proxy")
WHEEL_FOLDERS = [it for it in os.environ.get("PIP_FIND_LINKS", "").split() if Path(it).is_dir()]
WHEEL_VOLUMES = [f"--volume={folder}:{folder}:ro" for folder in WHEEL_FOLDERS]


class Buildah:
    """A store of images and containers under `folder`."""

    def __init__(self, folder):
        self._folder = folder
        self._command = ["buildah", f"--root={folder}/store", f"--runroot={folder}/run"]

    def __call__(self, *arguments):
        return subprocess.check_output([*self._command, *arguments], text=True).strip()

    def make_base(self):
        """Debian with Python, in the place of `python:slim`, and with what the real bases lack.

        Like `python:slim`, it has no bytecode. Like vLLM's image, it has no `python`.
        """
        container = self("from", "scratch")
        root = Path(self("mount", container))
        packages = "--include=python3,python3-pip,ca-certificates"
        suite, mirror = os.environ.get("DEBIAN_SUITE", "bookworm"), os.environ.get("DEBIAN_MIRROR")
        command = ["debootstrap", "--variant=minbase", packages, suite, self._folder / "debian"]
        subprocess.run([*command, *filter(None, [mirror])], check=True, stdout=subprocess.DEVNULL)
        self("copy", container, self._folder / "debian", "/")
        for pattern in ("lib/python3*/EXTERNALLY-MANAGED", "lib/python3*/**/*.pyc"):
            for path in list((root / "usr").glob(pattern)):
                path.unlink()
        shutil.copy(ssl.get_default_verify_paths().cafile, root / CERTIFICATES.lstrip("/"))
        env = {name: value for name, value in os.environ.items() if name.startswith(SETTINGS)}
        env |= dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), CERTIFICATES)
        env["PATH"] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        self("config", *(f"--env={name}={value}" for name, value in env.items()), container)
        self("commit", "--quiet", "--rm", container, BASE)

    def build(self, name, **arguments):
        """Build `k8s/images/NAME.Dockerfile` on our base. Returns the image's name."""
        options = [f"--build-arg={key}={value}" for key, value in arguments.items()]
        options += [f"--from={BASE}", "--pull-never", "--isolation=chroot", *WHEEL_VOLUMES]
        options += [f"--file={ROOT}/k8s/images/{name}.Dockerfile", f"--tag=localhost/{name}"]
        subprocess.run([*self._command, "build", *options, ROOT], check=True)
        return f"localhost/{name}"

    def run_command(self, container, *command, options=()):
        """The command line that runs `command` in the container, as the image's user."""
        return [*self._command, "run", "--isolation=chroot", *options, container, "--", *command]

    def remove_all(self):
        self("rm", "--all")
        shutil.rmtree(self._folder)


def torch_index():
    """A folder among pip's own that has torch's CPU wheel, or else `TORCH_INDEX`."""
    having = [Path(it).as_uri() for it in WHEEL_FOLDERS if any(Path(it).glob("torch-*+cpu-*"))]
    return having[0] if having else os.environ.get("TORCH_INDEX", "")


@contextmanager
def loopback_only():
    """A network namespace with nothing but loopback. Yields a prefix for commands in it."""
    name = f"omni-ray-test-{os.getpid()}"
    subprocess.run(["ip", "netns", "add", name], check=True)
    try:
        subprocess.run(["ip", "-netns", name, "link", "set", "lo", "up"], check=True)
        yield ["nsenter", f"--net=/run/netns/{name}"]
    finally:
        subprocess.run(["ip", "netns", "delete", name], check=True)
