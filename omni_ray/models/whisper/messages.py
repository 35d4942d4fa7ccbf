"""What Whisper's encoder sends its thinker. Both resume by window, and need no other state."""

from omni_ray.payload import Array, Message


class EncoderStates(Message):
    """The bulk of one window's `EncodedMedia`."""

    states: Array  # the encoder's hidden states: [frames, width], in float32 or float16
    bias: Array  # [frames], added to attention scores; see padding.py
    utterances: Array | None = None  # [count, 2]: starts and ends in seconds, if the VAD gave any
