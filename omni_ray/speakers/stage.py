"""The speaker encoder's part in the encoder stage. It loads at its first call."""

import asyncio
import logging
from concurrent.futures import Future, ThreadPoolExecutor

from omni_ray.errors import BadPayload, ConfigError, StageUnavailable
from omni_ray.media.mel import SAMPLE_RATE
from omni_ray.messages import SpeakerEmbeddings, SpeechSpans, Stream
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.streams import numbered
from omni_ray.runtime.threads import at_low_priority
from omni_ray.speakers.weights import SpeakerWeights
from omni_ray.stages import Call, Runtime, Stage

logger = logging.getLogger(__name__)


class SpeakerEncoder(Stage):
    """Embeds the spans of one input as a batch, so no other request can change the result."""

    def __init__(self, weights: SpeakerWeights, runtime: Runtime) -> None:
        self._weights, self._runtime = weights, runtime
        self._loading: Future[None] | None = None
        self._batcher: Batcher[SpeechSpans, Array] | None = None

    async def run(self, call: Call) -> Stream[SpeakerEmbeddings]:
        batcher = await self._loaded()
        async for number, speech in numbered(call.typed_inputs(SpeechSpans.of), call.consumed):
            if speech.sample_rate != SAMPLE_RATE:
                raise BadPayload(f"the speaker encoder takes audio at {SAMPLE_RATE} Hz")
            embeddings = await batcher.submit(speech)
            yield SpeakerEmbeddings(offset=number, consumed=number + 1, embeddings=embeddings)

    def check_health(self) -> None:
        if self._batcher:
            self._batcher.check_health()

    async def _loaded(self) -> Batcher[SpeechSpans, Array]:
        """Calls share one load, which outlives any that give up. After a failure, it restarts."""
        if not self._loading or (self._loading.done() and not self._batcher):
            thread = ThreadPoolExecutor(1)
            self._loading = thread.submit(at_low_priority, self._load)
            thread.shutdown(wait=False)
        try:
            await asyncio.shield(asyncio.wrap_future(self._loading))
        except Exception as error:  # each library has its own way to say "bad file"
            reason = error.message if isinstance(error, ConfigError) else repr(error)
            logger.error("cannot load the speaker encoder: %s", error)
            raise StageUnavailable(f"cannot load the speaker encoder: {reason}") from None
        assert self._batcher
        return self._batcher

    def _load(self) -> None:
        from omni_ray.speakers.network import SpeakerNetwork

        network = SpeakerNetwork(self._weights.path(), self._runtime.threads)
        self._batcher = Batcher(
            lambda batch: [network.embed(each.audio, each.spans) for each in batch], self._runtime
        )
