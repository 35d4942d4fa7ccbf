"""Any family's vocoder, with the mark on its audio."""

from contextlib import aclosing
from pathlib import Path

import numpy as np

from omni_ray.errors import ConfigError
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.stages import Call, Chunks, Runtime, Stage
from omni_ray.watermark import SAMPLE_RATE
from omni_ray.watermark.marker import FRAME, NOTHING, Marker

LONGEST_STEP = 4  # seconds, so that a whole passage holds no other stream up


class Watermarked:
    """Chunks keep the vocoder's own fields and offsets, so it resumes as it does alone."""

    def __init__(self, vocoder: Stage, path: Path, message: int, runtime: Runtime) -> None:
        self._vocoder = vocoder
        try:
            marker = Marker(path, message, Placement.of(runtime, "float32"))
        except ConfigError as error:
            raise ConfigError(f"args.watermark: {error.message}") from None
        self._worker = Batcher[tuple[Payload, Array, int, bool], tuple[Payload, Array]](
            lambda batch: [marker.mark(*item) for item in batch], runtime
        )
        self._worker.warm_up((Payload(), np.zeros(4 * FRAME, np.float32), SAMPLE_RATE, True))

    async def run(self, call: Call) -> Chunks:
        latest = call.emitted[-1] if call.emitted else Payload(offset=-1, marking={})
        if "flushed" in latest:
            return
        listener = PlaybackClock()
        async with aclosing(self._vocoder.run(call)) as chunks:
            async for fields in chunks:
                if (chunk := Payload(fields))["offset"] > latest["offset"]:
                    yield (latest := await self._marked(chunk, latest["marking"], listener))
        if state := latest["marking"]:
            offset, rate = latest["offset"] + 1, latest["vocoder_rate"]
            rest = Payload(offset=offset, audio=NOTHING, sample_rate=rate, ends=True, flushed=True)
            yield await self._marked(rest, state, listener)

    def check_health(self) -> None:
        self._vocoder.check_health()
        self._worker.check_health()

    async def _marked(self, chunk: Payload, state: Payload, listener: PlaybackClock) -> Payload:
        """Where an utterance `ends`, nothing is held back for the next."""
        audio, rate = chunk.array("audio"), chunk.need("sample_rate", int)
        pieces = np.array_split(audio, 1 + len(audio) // (LONGEST_STEP * rate))
        marked = []
        for number, piece in enumerate(pieces, 1):
            last = chunk.option("ends", bool, False) and number == len(pieces)
            state, done = await self._worker.submit((state, piece, rate, last), due=listener.due)
            listener.give(len(done) / SAMPLE_RATE)
            marked.append(done)
        audio = np.concatenate(marked)
        return Payload(
            chunk, audio=audio, sample_rate=SAMPLE_RATE, vocoder_rate=rate, marking=state
        )
