"""What Piper's talker sends its vocoder, and what the vocoder needs to resume elsewhere."""

from omni_ray.messages import TalkerChunk
from omni_ray.payload import Array, Message


class ClauseLatent(Message):
    latent: Array  # float32 [channels, frames]; a frame becomes `hop_length` samples of audio


class LatentChunk(TalkerChunk):
    """The talker sends the vocoder one of these for each clause: its latent, and any word times.

    `offset` is the number of latent frames before it. A gap since the last chunk is a pause.
    """

    bulk: ClauseLatent


class PiperVocoderResume(Message):
    frames_done: int  # latent frames, from the start of the stream, whose audio has been sent
