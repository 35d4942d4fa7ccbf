"""CosyVoice3's own chunks and resume state."""

from omni_ray.messages import CodesChunk, VoiceFeatures
from omni_ray.models.common.speech.messages import SampledCodes
from omni_ray.payload import Array, Message


class CosyTalkerVoice(VoiceFeatures):
    """Encoder to talker."""

    prompt: Array  # the reference clip's codes


class CosyCodes(CodesChunk):
    """Talker to vocoder: the next codes of a segment. `ends` ends the segment."""

    whole: bool = False  # it is the whole segment, to be decoded in one hop
    silence: int = 0  # the pause before a segment, counted in codes; its first chunk has it


class CosyTalkerResume(SampledCodes):
    segment: int  # the number of the chunk's segment


class CosyVocoderResume(Message):
    segment_start: int  # the sample at which the first unfinished segment starts
