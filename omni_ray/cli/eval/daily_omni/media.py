"""The ways to send a question's video and sound. `--help` imports this."""

from enum import StrEnum


class Media(StrEnum):
    VIDEO_AND_AUDIO = "video+audio"  # the video, and then its WAV file as a part of its own
    AUDIO_IN_VIDEO = "audio-in-video"  # the video, whose sound track the model is asked to use
    VIDEO = "video"
    AUDIO = "audio"

    @property
    def sends_video(self) -> bool:
        return self is not Media.AUDIO

    @property
    def sends_audio(self) -> bool:
        return self in (Media.VIDEO_AND_AUDIO, Media.AUDIO)
