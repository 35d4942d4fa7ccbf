"""A request's audio, however it came. All its clips draw on one allowance."""

import binascii
import io
from collections.abc import Generator, Iterator
from contextlib import aclosing, contextmanager
from typing import IO

from omni_ray.api.exchange import Exchange
from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.decode import decode
from omni_ray.media.fetch import fetch
from omni_ray.media.recording import Recording, scratch_file
from omni_ray.media.windows import windows
from omni_ray.stages import Chunks, Hearing
from omni_ray.streams import off_loop

PIECE = 2**20
URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Clips:
    def __init__(self, exchange: Exchange, hearing: Hearing) -> None:
        self._exchange = exchange
        self._hearing = hearing
        self._args = exchange.service.args
        self._bytes_left = self._args.limits.audio_bytes
        self._seconds_left = self._args.limits.audio_seconds

    async def from_file(self, file: IO[bytes], param: str) -> Recording:
        with _blaming(param):
            self._bytes_left -= file.seek(0, io.SEEK_END)
            if self._bytes_left < 0:
                raise self._too_large()
            recording = Recording(self._hearing.sample_rate)
            self._exchange.resources.callback(recording.close)
            await self._work(decode(file, recording, self._seconds_left))
        self._seconds_left -= recording.seconds
        return recording

    async def from_base64(self, data: str, param: str) -> Recording:
        with scratch_file() as file:
            with _blaming(param):
                await self._work(self._unpack(data, file))
            return await self.from_file(file, param)

    async def from_url(self, url: str, param: str) -> Recording:
        if url[:5].lower() == "data:":
            return await self.from_base64(url, param)
        args = self._args
        with scratch_file() as file:
            with _blaming(param):
                await fetch(
                    url, file, args.media_hosts, self._bytes_left, args.limits.fetch_seconds
                )
            return await self.from_file(file, param)

    async def windows(self, recording: Recording) -> Chunks:
        steps = windows(recording, self._hearing.window_seconds)
        async with aclosing(off_loop(steps, self._exchange.service.media_pool)) as found:
            async for step in found:
                for window in step:
                    yield window

    async def _work(self, steps: Generator[None, None, None]) -> None:
        async with aclosing(off_loop(steps, self._exchange.service.media_pool)) as running:
            async for _ in running:
                pass

    def _unpack(self, data: str, file: IO[bytes]) -> Generator[None, None, None]:
        """Takes a `data:` prefix, line breaks, either alphabet, and missing padding."""
        first = data.find(",", 0, 256) + 1 if data[:5].lower() == "data:" else 0
        pending = b""
        try:
            for start in range(first, len(data), PIECE):
                pending += data[start : start + PIECE].encode().translate(URL_SAFE, b" \t\r\n")
                whole = len(pending) - len(pending) % 4
                if start + PIECE >= len(data):
                    pending += b"=" * (-len(pending) % 4)
                    whole = len(pending)
                file.write(binascii.a2b_base64(pending[:whole], strict_mode=True))
                pending = pending[whole:]
                if file.tell() > self._bytes_left:
                    raise self._too_large()
                yield
        except binascii.Error:
            raise InvalidRequest("the audio is not valid base64") from None

    def _too_large(self) -> TooLarge:
        return TooLarge(
            f"the audio is larger than the limit of {self._args.limits.audio_bytes} bytes"
        )


@contextmanager
def _blaming(param: str) -> Iterator[None]:
    try:
        yield
    except (InvalidRequest, TooLarge) as error:
        raise type(error)(f"{param}: {error.message}", param) from None
