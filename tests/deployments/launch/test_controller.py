"""The variables that every config gives Serve's controller."""

import yaml

from deployments.launch.controller import CONTROLLER_ENVIRONMENT, with_controller_environment
from tests.e2e.servers import ROOT


def test_a_configs_own_controller_variables_win():
    own = {"RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S": "7", "OTHER": "1"}
    for config, expected in [
        ({}, CONTROLLER_ENVIRONMENT),
        ({"controller_options": {"runtime_env": {"env_vars": own}}}, CONTROLLER_ENVIRONMENT | own),
    ]:
        options = with_controller_environment(config)["controller_options"]
        assert options == {"runtime_env": {"env_vars": expected}}


def test_the_default_config_has_them_all_for_serve_run():
    config = yaml.safe_load((ROOT / "configs/omni.yaml").read_text())
    variables = config["controller_options"]["runtime_env"]["env_vars"]
    assert CONTROLLER_ENVIRONMENT.items() <= variables.items()
