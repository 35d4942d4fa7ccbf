"""The messages that the families of this speech stack share."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Self

import numpy as np

from omni_ray.messages import VoiceFeatures
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE, MEL_BINS
from omni_ray.payload import Array, Message


class FlowVoice(Message):
    """A cloned voice, as the flow is conditioned on it."""

    prompt: Array  # the reference clip's codes
    speaker: Array  # its speaker embedding
    mel: Array  # its frames, two for each code

    @classmethod
    def for_warm_up(cls, speaker_width: int) -> Self:
        speaker, mel = np.ones(speaker_width, np.float32), np.zeros((FRAMES_PER_CODE, MEL_BINS))
        return cls(prompt=np.zeros(1, int), speaker=speaker, mel=mel)

    def digest(self) -> bytes:
        """A key for what is cached of this voice."""
        return sha256(self.prompt.tobytes() + self.speaker.tobytes() + self.mel.tobytes()).digest()


class VocoderVoice(VoiceFeatures):
    """Encoder to vocoder."""

    bulk: FlowVoice


class SampledCodes(Message):
    """A talker's resume state, from which a `CodeSampler` replays an utterance."""

    drawn: Sequence[int]  # all that were sampled since the last chunk, control codes included
