"""Writes each overlay's Serve config and PodDisruptionBudgets from configs/. Run by `make k8s`."""

from pathlib import Path
from textwrap import indent
from typing import Any

import yaml

from deployments.launch.show import rendered

# The model's config and the layout of each overlay.
OVERLAYS = {
    "cpu": ("omni", "nodes"),
    "nvidia": ("qwen3-omni", "nvidia"),
    "rocm": ("qwen3-omni", "rocm"),
}
FOLDER = Path(__file__).parent / "overlays"
NOTICE = "# Written by `make k8s` from configs/{}.yaml and configs/layouts/{}.yaml. Edit those.\n"
HEAD = """\
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: omni-ray
spec:
  serveConfigV2: |
"""
BUDGET = """\
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: omni-ray-{group}
  namespace: omni-ray
spec:
  minAvailable: {available}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{app.kubernetes.io/part-of: omni-ray, ray.io/group: {group}}}
"""


def patches() -> dict[Path, str]:
    """The text of each file that is written."""
    files = {}
    for name, parts in OVERLAYS.items():
        notice, config = NOTICE.format(*parts), rendered(*parts)
        files[FOLDER / name / "serve-config.yaml"] = notice + HEAD + indent(config, " " * 4)
        files[FOLDER / name / "disruption-budgets.yaml"] = notice + _budgets(config)
    return files


def _budgets(serve_config: str) -> str:
    """A budget for each deployment, which keeps all but one of its `min_replicas`.

    `maxUnavailable` needs an owner with a scale subresource, and a RayCluster has none. To keep
    a stage's only pod would block its node's drain for ever.
    """
    (application,) = yaml.safe_load(serve_config)["applications"]
    return "".join(
        BUDGET.format(group=entry["name"], available=max(_least_replicas(entry) - 1, 0))
        for entry in application["deployments"]
    )


def _least_replicas(deployment: dict[str, Any]) -> int:
    if isinstance(fixed := deployment.get("num_replicas"), int):
        return fixed
    return int((deployment.get("autoscaling_config") or {}).get("min_replicas", 1))


if __name__ == "__main__":
    for path, text in patches().items():
        path.write_text(text)
