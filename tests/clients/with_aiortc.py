import asyncio
from unittest.mock import patch

from tests.api.webrtc.phone import phone
from tests.clients.common import SENTENCE, URL, run, speech
from tests.snippets import run_snippet

STORY = "The children played in the garden until dinner. " * 6


async def main():
    names = run_snippet("aiortc", URL, "webrtc")
    question = await asyncio.to_thread(speech, SENTENCE)
    async with phone() as call:
        with patch("aioice.ice.get_host_addresses", return_value=["127.0.0.1"]):
            call_id = await names["call"](call.peer)
        await call.until("session.created")
        text = {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": STORY}],
        }
        call.send("response.create", response={"read_aloud": True, "input": [text]})
        await call.until(lambda: (abs(call.audio) > 0.05).sum() > 24_000)
        call.microphone.left = question
        (cut,) = await call.until("conversation.item.truncated")
        await call.until("output_audio_buffer.stopped")  # of the answer to the interruption
        call.send("conversation.item.retrieve", item_id=cut["item_id"])
        heard = (await call.until("retrieved"))[0]["item"]["content"][0]["transcript"]
        assert heard and STORY.startswith(heard) and len(heard) < 25 * cut["audio_end_ms"] / 1000
        assert "close the window" in call.of("transcription.completed")[0]["transcript"]
        await names["hang_up"](call_id)
        await call.until(lambda: call.peer.connectionState == "closed")
    assert not call.errors


run(main)
