"""Runs the order look-up agent of docs/agents.md, and checks what the caller hears."""

import json

import numpy as np

from tests.snippets import run_snippet
from tests.support import sound_file


def check_order_agent(server):
    ran = run_snippet("An agent that looks up orders", server.url, page="agents")
    assert (ran["item"].name, json.loads(ran["item"].arguments)) == (
        "look_up_order",
        {"number": 52},
    )
    heard = server.hear(sound_file(np.frombuffer(ran["answer"], "<i2"), 24_000)).text.lower()
    assert "friday" in heard
    assert not [word for word in ("look", "name", "argument", "tool") if word in heard]
