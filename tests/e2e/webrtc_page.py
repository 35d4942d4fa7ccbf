"""The docs' WebRTC snippet in Chromium, with a spoken question as its microphone."""

from tests.api.realtime.ledger import Ledger
from tests.browser import microphone_file, playground
from tests.snippets import snippet
from tests.support import until, words

QUESTION = "What is the capital of France?"
ENERGY = """async () => [...(await active.peer.getStats()).values()]
    .find((report) => report.type == "inbound-rtp").totalAudioEnergy"""


def check_a_browsers_call(server, folder):
    secret = server.openai.realtime.client_secrets.create().value
    microphone = microphone_file(server, folder, 3, QUESTION, 60)
    start = f"""async (secret) => {{
        {snippet("A browser", server.url, "webrtc")}
        window.events = [];
        window.active = await call(secret, (event) => events.push(event));
        return active.id;
    }}"""
    with playground(server, microphone, bypass_csp=True) as page:
        call_id = page.evaluate(start, secret)
        until(lambda: "output_audio_buffer.stopped" in page.evaluate("events.map((e) => e.type)"))
        assert page.evaluate(ENERGY) > 0.01
        server.openai.realtime.calls.hangup(call_id)
        until(lambda: page.evaluate("active.channel.readyState") == "closed")
        ledger = Ledger()
        for event in page.evaluate("events"):
            ledger.add(event)
    assert words(ledger.of("transcription.completed")[0]["transcript"]) == words(QUESTION)
    assert ledger.last.text and not ledger.errors
