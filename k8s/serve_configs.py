"""Writes each overlay's Serve config from configs/. Run by `make k8s`."""

from pathlib import Path
from textwrap import indent

from deployments.launch.show import rendered

# The model's config and the layout of each overlay.
OVERLAYS = {
    "cpu": ("omni", "nodes"),
    "nvidia": ("qwen3-omni", "nvidia"),
    "rocm": ("qwen3-omni", "rocm"),
}
HEAD = """\
# Written by `make k8s` from configs/{}.yaml and configs/layouts/{}.yaml. Edit those.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: omni-ray
spec:
  serveConfigV2: |
"""


def patches() -> dict[Path, str]:
    folder = Path(__file__).parent / "overlays"
    return {
        folder / name / "serve-config.yaml": HEAD.format(*parts) + indent(rendered(*parts), " " * 4)
        for name, parts in OVERLAYS.items()
    }


if __name__ == "__main__":
    for path, text in patches().items():
        path.write_text(text)
