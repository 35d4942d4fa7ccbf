"""configs/quality.yaml with its real weights. Run by `make test-quality`."""

import pytest
import yaml

from tests.e2e.servers import BIN, ROOT, started, write_config
from tests.kokoro import KOKORO, kokoro_folder
from tests.order_agent import check_order_agent

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_the_order_agent_in_the_docs(tmp_path):
    args = yaml.safe_load((ROOT / "configs/quality.yaml").read_text())["applications"][0]["args"]
    assert args["tts"] == KOKORO
    path, port = write_config(tmp_path, "quality", args=args | {"tts": str(kokoro_folder())})
    with started([BIN / "omni-ray", "serve", path], port, tmp_path) as server:
        check_order_agent(server)
