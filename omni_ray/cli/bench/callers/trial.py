"""What a scripted caller does, and how one trial of it can end."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Behaviour(StrEnum):
    FINISHED = "finished"
    PAUSE = "pause"
    BACKCHANNEL = "backchannel"
    NOISE = "noise"
    ECHO = "echo"
    INTERRUPTION = "interruption"
    YES = "yes"
    CAPTIONS = "captions"
    SILENCE = "silence"
    GOODBYE = "goodbye"


class Verdict(StrEnum):
    PASSED = "passed"
    VOID = "void"  # the trial shows nothing, such as when no answer was playing to talk over
    ERROR = "error"
    FALSE_TURN_END = "false_turn_end"
    UNANSWERED = "unanswered"
    RESUMED = "resumed"  # a false interruption, after which the answer went on
    LOST = "lost"  # a false interruption, after which it did not
    ANSWERED = "answered"  # the answer played on, but the sound got a response too
    MISSED = "missed"  # a real interruption did not end the answer
    NO_CAPTIONS = "no_captions"
    REVISED = "revised"  # the final transcript changed words that the captions had shown
    NO_TIMEOUT = "no_timeout"
    EARLY_TIMEOUT = "early_timeout"
    NO_TRANSCRIPT = "no_transcript"
    WRONG_LANGUAGE = "wrong_language"


class Delay(StrEnum):
    TURN_END = "turn_end"  # from the caller's last word to the commit
    FIRST_AUDIO = "first_audio"  # from that word, or from the idle timeout
    SILENCE = "silence"  # from an interruption's first word
    RESUME = "resume"  # from a false interruption's cut
    CAPTION = "caption"  # from each word being said
    CAPTION_GAP = "caption_gap"  # the longest wait for new text
    TIMEOUT = "timeout"  # beyond `idle_timeout_ms`


@dataclass(frozen=True)
class Trial:
    verdict: Verdict
    delays: Mapping[Delay, list[float]] = field(default_factory=dict)  # seconds
    said: str = ""
    heard: str = ""  # the server's transcripts
    captions: str = ""  # their deltas
    error: str | None = None
