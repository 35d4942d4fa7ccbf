"""`omni-ray config`: a config in a layout, as plain YAML for `serve run` or KubeRay."""

import json
import sys

import yaml

from deployments.launch.controller import with_controller_environment
from deployments.launch.layouts import find_config
from deployments.launch.preflight import read_config
from omni_ray.errors import ConfigError


def rendered(name: str, layout: str | None, card: int | None = None) -> str:
    config = with_controller_environment(read_config(find_config(name), {}, layout, card))
    # By way of JSON, so that shared parts are written out instead of becoming anchors.
    return yaml.safe_dump(json.loads(json.dumps(config, default=str)), sort_keys=False)


if __name__ == "__main__":
    try:
        print(rendered(**json.loads(sys.argv[1])), end="")
    except ConfigError as error:
        sys.exit(f"omni-ray: {error.message}")
