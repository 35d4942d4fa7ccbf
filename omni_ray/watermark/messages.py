"""The state from which another replica resumes a watermarked stream."""

from collections.abc import Sequence

from omni_ray.payload import Array, Message, Payload


class MarkerState(Message):
    """What `Marker` carries from piece to piece. It is empty between utterances."""

    context: Array | None = None  # input samples that the resampler still needs
    held: Array | None = None  # resampled audio that is short of a whole frame
    layers: Sequence[Payload] = ()  # the streaming state of each AudioSeal layer


class WatermarkResume(Message):
    marker: MarkerState
    vocoder_rate: int  # the sample rate before resampling
    vocoder_resume: object | None = None  # the wrapped vocoder's own `resume`, unopened
    flushed: bool = False  # this chunk was the last of the stream
