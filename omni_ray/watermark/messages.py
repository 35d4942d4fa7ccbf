"""The state from which another replica resumes a watermarked stream."""

from collections.abc import Sequence

import numpy as np

from omni_ray.payload import Array, Message, Payload

NOTHING = np.zeros(0, np.float32)


class MarkerState(Message):
    """What a marker carries from piece to piece. It is empty between utterances."""

    context: Array | None = None  # input samples that Perth, or AudioSeal's resampler, needs
    held: Array | None = None  # resampled audio that is short of a whole frame
    layers: Sequence[Payload] = ()  # the streaming state of each AudioSeal layer


Marked = tuple[MarkerState, Array]  # the next state, and the audio that is ready


class WatermarkResume(Message):
    marker: MarkerState
    vocoder_rate: int  # the sample rate before resampling
    vocoder_resume: object | None = None  # the wrapped vocoder's own `resume`, unopened
    flushed: bool = False  # this chunk was the last of the stream
