"""What Qwen3-Omni's stages send one another, and the state from which they resume."""

from omni_ray.messages import Chunk, CodesChunk, EncodedMedia
from omni_ray.payload import Array, Message


class EncodedFrames(EncodedMedia):
    """Encoder to thinker: an image or a video."""

    grid: tuple[int, ...]  # its embeddings' extent in time, height and width
    seconds_per_step: float  # of the grid's time axis
    sound_rows: int = 0  # a video's sound track, interleaved with the grid's rows


class OmniTalkerPrompt(Message):
    """What the talker prefills for an utterance, in the thinker's embeddings."""

    rows: Array  # each distinct token of the user's turns, then their media's hidden states
    order: Array  # the user's turns, as indices into `rows`
    is_media: Array  # a mask over `order`
    positions: Array  # [3, len(order)], for M-RoPE
    cache_keys: Array  # for the talker's prefix cache
    header: Array  # the tokens that open the assistant's turn
    marks: Array  # the TTS pad, begin and end tokens
    embeddings: Array | None = None  # the whole text, if it is known beforehand


class OmniTalkerInput(Chunk):
    """Thinker to talker: the next tokens to say. In a chat, a `ReplyChunk` carries these fields."""

    # It begins an utterance.
    bulk: OmniTalkerPrompt | None = None  # type: ignore[assignment]
    embeddings: Array | None = None  # unless they are in `bulk`
    pause: float = 0.0  # seconds of silence between two utterances; the chunk has nothing else


class OmniCodes(CodesChunk):
    """Talker to vocoder. `offset` counts frames."""

    begins: bool  # it begins an utterance
    pause: float = 0.0  # seconds of silence, in place of codes


class OmniThinkerResume(Message):
    spoken_tokens: int  # how many of the reply's tokens have gone to the talker


class OmniVocoderResume(Message):
    utterance_offset: int  # the sample at which the current utterance began
