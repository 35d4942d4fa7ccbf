"""What can be checked of k8s/ without its tools."""

from importlib.metadata import version

import pytest
import yaml

from k8s.serve_configs import patches
from omni_ray.config import Limits
from tests.e2e.servers import ROOT
from tests.k8s.manifests import COMPOSE


@pytest.mark.parametrize("path", patches(), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_an_overlay_has_not_drifted_from_configs(path):
    assert path.read_text() == patches()[path], "run `make k8s`"


def test_the_versions_are_the_ones_that_we_pin():
    service = yaml.safe_load((ROOT / "k8s/base/rayservice.yaml").read_text())
    assert service["spec"]["rayClusterConfig"]["rayVersion"] == version("ray")
    for vendor in ("nvidia", "rocm"):
        tag = (ROOT / f"k8s/images/{vendor}.Dockerfile").read_text().split(":v")[1].split()[0]
        assert f'"vllm=={tag}"' in (ROOT / "pyproject.toml").read_text()


def test_compose_waits_for_the_drain_and_the_stop_after_it():
    assert int(COMPOSE["stop_grace_period"].removesuffix("s")) >= Limits().drain_seconds + 10
