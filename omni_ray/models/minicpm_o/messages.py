"""MiniCPM-o's own chunks and resume state, in the order of its stages."""

from collections.abc import Sequence

from omni_ray.messages import Chunk, CodesChunk, DuplexText, Embeddings, EncodedMedia, VoiceFeatures
from omni_ray.models.common.speech.messages import SampledCodes
from omni_ray.payload import BULK, Array, Message


class EncodedSlices(EncodedMedia):
    """Encoder to thinker: an image or a video, as `[slices, rows, width]` embeddings."""

    across: int = 0  # the slices in each row of an image's grid, which follow its overview


class MiniThinkerVoice(VoiceFeatures):
    """Encoder to thinker: a voice's clip, as audio embeddings for the system message."""

    bulk: Embeddings


class EncodedUnit(Chunk):
    """Encoder to thinker: one `DuplexInput`."""

    # These are not in `bulk`: to remake a lost reference would take a whole cache period.
    audio_rows: Array
    image_rows: Array | None = None  # [frames, rows, width]
    text: str | None = None
    hush: bool = False


class MiniEncoderResume(Message):
    """On each unit at which the audio encoder's KV cache starts afresh."""

    peaks: Sequence[float]  # see `AudioStreamState`


class TextStates(Message):
    """Text for the talker to say. It is among a chunk's own fields, or is the chunk's bulk."""

    token_ids: Sequence[int]
    hidden_states: Array  # the thinker's last layer, at each token
    token_texts: Sequence[str] = ()  # each token decoded, to time words; not in duplex


class SpokenUnit(DuplexText, TextStates):
    """The thinker's answer to a unit in which it speaks."""


class TurnState(Message):
    """What the duplex thinker carries from one unit to the next, besides its KV cache."""

    reply: int = -1  # the number of the latest turn
    speaking: bool = False
    segment: int = -1  # the turn's latest unit that had text
    recent: Sequence[int] = ()  # sampled tokens, for the repetition penalty
    unfinished: Sequence[int] = ()  # tokens that hold the first bytes of a character


class DuplexResume(Message):
    state: TurnState  # after the chunk's unit
    # Where the context window slid: the generated tokens of each earlier unit that it kept.
    kept_outputs: Sequence[Sequence[int]] = ()


class SpokenPassage(Chunk):
    """The thinker's states for a passage to read aloud. In bulk, which the gateway never keeps."""

    bulk: TextStates


class TalkerText(Chunk):
    """The talker's view of any thinker chunk, with a `DuplexText`'s numbers in duplex."""

    unit: int | None = None
    reply: int | None = None
    segment: int | None = None
    pause: float = 0.0  # seconds of silence between two passages; the chunk has no states

    @property
    def states(self) -> TextStates:
        """A `SpokenPassage` has them in bulk. A reply's few are among its own fields."""
        return TextStates.of(self.get(BULK, self))


class MiniCodes(CodesChunk):
    """Talker to vocoder: up to a second of codes, with a `DuplexText`'s numbers in duplex."""

    unit: int | None = None
    reply: int | None = None
    segment: int | None = None
    silence: int = 0  # a pause, in place of codes and counted in them


class MiniTalkerResume(SampledCodes):
    start: int  # where the chunk's utterance starts in the audio, counted in codes
