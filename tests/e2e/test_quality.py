"""configs/quality.yaml with its real weights. Run by `make test-quality`."""

import pytest
import yaml

from tests.api.live.caller import calling
from tests.api.realtime.ledger import b64
from tests.e2e.servers import BIN, ROOT, started, write_config
from tests.kokoro import KOKORO, kokoro_folder
from tests.order_agent import check_order_agent

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_the_order_agent_in_the_docs_and_a_delegation(tmp_path):
    args = yaml.safe_load((ROOT / "configs/quality.yaml").read_text())["applications"][0]["args"]
    assert args["tts"] == KOKORO
    path, port = write_config(tmp_path, "quality", args=args | {"tts": str(kokoro_folder())})
    with started([BIN / "omni-ray", "serve", path], port, tmp_path) as server:
        check_order_agent(server)
        check_delegation(server)


def check_delegation(server):
    """On Live, the LLM itself hands a request over, and relays the result."""
    rules = "You answer the phone for a shop. You know nothing about orders, so delegate those."
    with calling(server, instructions=f"{rules} Speak in one short sentence.") as call:
        call.sdk.session.input_audio.append(audio=b64(server.say("Where is order 52?", "pcm")))
        call.until(lambda: call.of("delegation.created") or call.transcript("output"))
        (created,) = call.of("delegation.created")
        result = {"content": "It is in Leeds.", "delegation_id": created["delegation"]["id"]}
        call.sdk.session.commentary.append(**result)
        call.until(lambda: "Leeds" in call.transcript("output"))
