"""The families that are checked: each one's options and request."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from omni_ray.config import Role


@dataclass(frozen=True)
class Request:
    """What each stream asks for."""

    task: Literal["transcribe", "chat", "speak"]
    seconds: float = 0  # of audio in
    tokens: int = 0  # of a chat's reply, or of the text to speak
    spoken: bool = False
    # Random weights never stop, so a reply runs to its family's cap. These lower the caps, which
    # are constants under `omni_ray.models`, to the length of real speech.
    caps: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Family:
    name: str
    role: Role
    full: Request
    tiny: Request
    options: Mapping[str, Any] = field(default_factory=dict)


TORCH = {"engine": "torch"}
WHISPER_CAP = {"whisper.decode_pass.TOKENS_PER_SECOND": 2}
ASR_CAP = {"common.transcriber.TOKENS_PER_SECOND": 2}
OMNI_CAP = {"qwen3_omni.talker.FRAMES_PER_TOKEN": 3}
MINI_CAP = "minicpm_o.talker.LONGEST_GROUP"
# At full size, each gives 64 tokens or about 10 s of speech.
_LISTED = (
    Family(
        "whisper",
        "asr",
        Request("transcribe", seconds=26, caps=WHISPER_CAP),
        Request("transcribe", seconds=1, caps=WHISPER_CAP),
        TORCH,
    ),
    Family(
        "qwen3-asr",
        "asr",
        Request("transcribe", seconds=20, caps=ASR_CAP),
        Request("transcribe", seconds=2, caps=ASR_CAP | {"common.transcriber.SPARE_TOKENS": 4}),
        TORCH,
    ),
    Family("llm", "llm", Request("chat", tokens=64), Request("chat", tokens=8), TORCH),
    Family(
        "cosyvoice3",
        "tts",
        Request("speak", tokens=13, spoken=True),
        Request("speak", tokens=2, spoken=True),
    ),
    Family(
        "qwen3-omni",
        "omni",
        Request("chat", seconds=10, tokens=34, spoken=True, caps=OMNI_CAP),
        Request(
            "chat",
            seconds=1,
            tokens=3,
            spoken=True,
            caps=OMNI_CAP | {"qwen3_omni.talker.SPARE_FRAMES": 2},
        ),
        TORCH,
    ),
    Family(
        "minicpm-o",
        "omni",
        Request("chat", seconds=10, tokens=30, spoken=True, caps={MINI_CAP: 83}),
        Request("chat", seconds=1, tokens=3, spoken=True, caps={MINI_CAP: 30}),
    ),
)
FAMILIES = {family.name: family for family in _LISTED}
