"""Loads a request's media from an upload, base64 or a URL."""

import asyncio
import binascii
import io
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import IO, TypeVar

from omni_ray.api.context import RequestContext
from omni_ray.api.schemas import InlineAudio
from omni_ray.api.schemas.chat import Url
from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.decode import MOST_CHANNELS, decode, decode_channels
from omni_ray.media.fetch import fetch
from omni_ray.media.pictures import read_image, read_video
from omni_ray.media.recording import Recording, scratch_file
from omni_ray.messages import FramesInput
from omni_ray.runtime.streams import off_loop
from omni_ray.stages import AudioInputSpec, MultimodalSpec

T = TypeVar("T")
MediaSource = IO[bytes] | InlineAudio | Url
PIECE = 2**20
URL_SAFE = bytes.maketrans(b"-_", b"+/")


class MediaLoader:
    """Decodes media off the event loop. All that it loads share one byte and duration limit."""

    def __init__(self, context: RequestContext, max_bytes: int | None = None) -> None:
        self._context = context
        self._args = context.service.args
        limit = self._args.limits.audio_bytes
        self._bytes_left = self._max_bytes = min(max_bytes or limit, limit)
        self._seconds_left = self._args.limits.audio_seconds

    async def recording(self, source: MediaSource, param: str, spec: AudioInputSpec) -> Recording:
        async with self._file(source, param) as file:
            return await self._decode_sound(file, spec)

    async def channels(
        self, source: MediaSource, param: str, spec: AudioInputSpec
    ) -> list[Recording]:
        """One recording, or several of one length if channels or tracks carry different speech."""
        first, *others = recordings = [Recording(spec.sample_rate) for _ in range(MOST_CHANNELS)]
        for recording in recordings:
            self._context.resources.callback(recording.close)
        async with self._file(source, param) as file:
            await self._run_steps(decode_channels(file, recordings, self._seconds_left))
        self._seconds_left -= first.seconds
        return [first, *(other for other in others if other.samples)]

    async def read_bytes(self, source: MediaSource, param: str) -> bytes:
        async with self._file(source, param) as file:
            file.seek(0)
            return await asyncio.to_thread(file.read)

    async def pictures(
        self, source: MediaSource, param: str, multimodal: MultimodalSpec, moving: bool
    ) -> FramesInput:
        """The frames of a video if `moving`, or else of an image."""
        read = read_video if moving else read_image
        async with self._file(source, param) as file:
            result = await self._run_steps(read(file, multimodal))
        assert result
        return result

    async def video_with_sound(
        self, source: MediaSource, param: str, multimodal: MultimodalSpec, spec: AudioInputSpec
    ) -> tuple[FramesInput, Recording]:
        """A video's frames and its sound track, which both start at the file's start."""
        async with self._file(source, param) as file:
            recording = await self._decode_sound(file, spec)
            frames = await self._run_steps(read_video(file, multimodal, in_sync=True))
        assert frames
        return frames, recording

    async def _decode_sound(self, file: IO[bytes], spec: AudioInputSpec) -> Recording:
        recording = Recording(spec.sample_rate)
        self._context.resources.callback(recording.close)
        await self._run_steps(decode(file, recording, self._seconds_left))
        self._seconds_left -= recording.seconds
        return recording

    @asynccontextmanager
    async def _file(self, source: MediaSource, param: str) -> AsyncIterator[IO[bytes]]:
        with scratch_file() as file, blaming(param):
            if isinstance(source, InlineAudio):
                await self._run_steps(self._decode_base64(source.data, file))
            elif not isinstance(source, Url):
                file = source
            elif source.url[:5].lower() == "data:":
                await self._run_steps(self._decode_base64(source.url, file))
            else:
                hosts, seconds = self._args.media_hosts, self._args.limits.fetch_seconds
                await fetch(source.url, file, hosts, self._bytes_left, seconds)
            self._bytes_left -= file.seek(0, io.SEEK_END)
            if self._bytes_left < 0:
                raise self._too_large()
            yield file

    async def _run_steps(self, steps: Generator[T, None, None]) -> T | None:
        """Run a blocking generator in the media pool, and return the last thing it yields."""
        result = None
        async with aclosing(off_loop(steps, self._context.service.media_pool)) as running:
            async for step in running:
                result = step
        return result

    def _decode_base64(self, data: str, file: IO[bytes]) -> Generator[None, None, None]:
        """Decode base64, with any `data:` prefix, line breaks, alphabet or missing padding."""
        first = data.find(",", 0, 256) + 1 if data[:5].lower() == "data:" else 0
        pending = b""
        try:
            for start in range(first, len(data), PIECE):
                pending += data[start : start + PIECE].encode().translate(URL_SAFE, b" \t\r\n")
                aligned = len(pending) - len(pending) % 4
                if start + PIECE >= len(data):
                    pending += b"=" * (-len(pending) % 4)
                    aligned = len(pending)
                file.write(binascii.a2b_base64(pending[:aligned], strict_mode=True))
                pending = pending[aligned:]
                if file.tell() > self._bytes_left:
                    raise self._too_large()
                yield
        except binascii.Error:
            raise InvalidRequest("the data is not valid base64") from None

    def _too_large(self) -> TooLarge:
        return TooLarge(f"the media are larger than the limit of {self._max_bytes} bytes")


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """Name the request's field `param` in any client error that the block raises."""
    try:
        yield
    except (InvalidRequest, TooLarge) as error:
        raise type(error)(f"{param}: {error.message}", param) from None
