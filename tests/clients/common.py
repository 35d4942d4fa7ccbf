import asyncio
import json
import sys
import urllib.request
from functools import cache

import numpy as np

URL = sys.argv[1]
SENTENCE = "Please close the window before you leave."
BLOCK = 960  # bytes in 20 ms
strays = []


def keep_to_loopback(event, arguments):
    if event == "socket.getaddrinfo" or (
        event == "socket.connect" and isinstance(arguments[1], tuple)
    ):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        if host != "127.0.0.1":
            strays.append(host)
            raise OSError(f"a client tried to reach {host}")


sys.addaudithook(keep_to_loopback)


@cache
def speech(text):
    body = json.dumps({"input": text, "response_format": "pcm", "seed": 1}).encode()
    with urllib.request.urlopen(f"{URL}/v1/audio/speech", body) as response:
        return response.read()


def trimmed(pcm):
    samples = np.frombuffer(pcm, "<i2")
    loud = np.flatnonzero(np.abs(samples) > 0.02 * samples.max())
    return samples[loud[0] : loud[-1]].tobytes()


class Microphone:
    """Gives what it is told to say at the pace of speech, and silence between."""

    def __init__(self):
        self._left = b""

    async def say(self, *texts, pause=0.0):
        clips = [trimmed(await asyncio.to_thread(speech, text)) for text in texts]
        self._left = bytes(10 * BLOCK) + bytes(round(pause * 50) * BLOCK).join(clips)
        await until(lambda: not self._left)

    async def block(self):
        await asyncio.sleep(0.02)
        block, self._left = self._left[:BLOCK], self._left[BLOCK:]
        return block.ljust(BLOCK, b"\0")

    async def feed(self, send):
        while True:
            await send(await self.block())


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def run(main):
    asyncio.run(main())
    assert not strays
