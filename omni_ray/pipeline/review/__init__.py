"""Checks each window's transcript against the VAD, and transcribes again where they disagree.

The gateway does it, since another try needs the audio encoded anew. Each try is an ordinary call
to the stages, so it survives their crashes like any other.
"""

from contextlib import aclosing
from dataclasses import replace
from functools import partial

from omni_ray.messages import Stream, TranscribeOptions, TranscriptChunk
from omni_ray.pipeline.review.drafts import Draft, Transcribe, drafts_of
from omni_ray.pipeline.review.languages import in_steady_language
from omni_ray.pipeline.review.repair import repaired
from omni_ray.rpc.protocol import Source
from omni_ray.runtime.streams import in_order

REPAIRS_AT_ONCE = 4


async def reviewed(
    transcribe: Transcribe, windows: Source, options: TranscribeOptions
) -> Stream[TranscriptChunk]:
    """The windows' transcripts. A window that was cut gives several chunks, with its `offset`."""

    async def drafts() -> Stream[Draft]:
        repair = partial(repaired, transcribe, options)
        async with (
            aclosing(drafts_of(transcribe, windows, options)) as firsts,
            aclosing(in_order(firsts, repair, REPAIRS_AT_ONCE)) as repairs,
        ):
            async for parts in repairs:
                for part in parts:
                    yield part

    async with aclosing(in_steady_language(transcribe, options, drafts())) as finals:
        async for draft in finals:
            yield replace(draft.chunk, evidence=None) if draft.chunk.evidence else draft.chunk
