import asyncio
import json
import sys
import urllib.request

URL = sys.argv[1]
QUESTION = "Please tell me a long story about the sea."
INTERRUPTION = "Please close the window before you leave."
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


def speech(text):
    body = json.dumps({"input": text, "response_format": "pcm", "seed": 1}).encode()
    with urllib.request.urlopen(f"{URL}/v1/audio/speech", body) as response:
        return response.read()


class Microphone:
    """Gives what it is told to say at the pace of speech, and silence between."""

    def __init__(self):
        self._clips = {text: speech(text) for text in (QUESTION, INTERRUPTION)}
        self._left = b""

    def say(self, text):
        self._left = bytes(10 * BLOCK) + self._clips[text]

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
