"""What Kokoro's talker sends its vocoder, and what the vocoder needs to resume elsewhere."""

import numpy as np

from omni_ray.messages import TalkerChunk
from omni_ray.models.kokoro.voices import STYLE_SIZE
from omni_ray.payload import Array, Message

SAMPLE_RATE = 24_000
FRAME = 600  # samples
FRAME_SECONDS = FRAME / SAMPLE_RATE


class ClauseProsody(Message):
    """The inputs of Kokoro's decoder, in float32."""

    text: Array  # [512, tokens]; each token's features last for its duration
    durations: Array  # [tokens], in whole frames
    pitch: Array  # in hertz, twice for each frame
    energy: Array  # twice for each frame
    style: Array  # [1, 256]
    skipped: int  # silent frames at the start, which the decoder needs but which are not played
    trimmed: int = 0  # the same at the end

    @property
    def frames(self) -> int:
        """Those that are played."""
        return int(self.durations.sum()) - self.skipped - self.trimmed


def blank_prosody(frames: int) -> ClauseProsody:
    curve = np.zeros(2 * frames, np.float32)
    return ClauseProsody(
        text=np.zeros((512, 1), np.float32),
        durations=np.array([frames]),
        pitch=curve,
        energy=curve,
        style=np.zeros((1, STYLE_SIZE), np.float32),
        skipped=0,
    )


class ProsodyChunk(TalkerChunk):
    """One clause. `offset` is the number of frames before it; a gap since the last is a pause."""

    speed: float
    bulk: ClauseProsody


class KokoroVocoderResume(Message):
    frames_done: int  # from the start of the stream, whose audio has been sent
    overlap: Array  # within a clause, the last window's audio for the next frame
