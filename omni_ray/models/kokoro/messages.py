"""What Kokoro's talker sends its vocoder, and what the vocoder needs to resume elsewhere."""

from omni_ray.messages import TalkerChunk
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

    @property
    def frames(self) -> int:
        """Those that are played."""
        return int(self.durations.sum()) - self.skipped


class ProsodyChunk(TalkerChunk):
    """One clause. `offset` is the number of frames in the clauses before it."""

    speed: float
    bulk: ClauseProsody


class KokoroVocoderResume(Message):
    frames_done: int  # from the start of the stream, whose audio has been sent
    overlap: Array  # within a clause, the last window's audio for the next frame
