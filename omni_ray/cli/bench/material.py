"""What the benchmark sends: sentences, questions and recordings."""

from dataclasses import dataclass
from pathlib import Path

from omni_ray.cli.eval.asr.layouts import MANIFEST, read_manifest
from omni_ray.cli.eval.selection import spread as spread
from omni_ray.cli.reference_models import ASR_RATE, speak, wav
from omni_ray.errors import OmniError
from omni_ray.media.samples import decoded
from omni_ray.payload import Array

# Twenty words each. Half have a comma.
SENTENCES = (
    "The committee will meet again on Thursday to review the plans for the new library beside the "
    "old railway station.",
    "After the storm had passed, the fishermen walked down to the harbour to see what was left of "
    "their boats.",
    "My grandmother kept a small garden behind the house and sold her tomatoes at the market every "
    "single Saturday morning.",
    "If you follow this road for another mile, you will find a quiet hotel on the edge of the "
    "lake.",
    "Nobody in the village could remember a winter as long and as cold as the one that had just "
    "ended.",
    "The doctor listened carefully to the whole story, asked a few simple questions, and wrote "
    "something down in her notebook.",
    "We should leave for the airport before breakfast because the traffic on the bridge is always "
    "heavy in the morning.",
    "When the music finally stopped, the children ran outside to watch the first snow falling on "
    "the empty playing field.",
)
QUESTIONS = (
    "Please tell me the capital of France.",
    "Why does the sky look blue during the day?",
    "How long should I boil an egg?",
    "What is a good book to read on a long journey?",
    "Can you explain how a bicycle stays upright?",
    "Which planet is the closest to the sun?",
    "What should I pack for a week in the mountains?",
    "How do bees make honey?",
)
TOPICS = ("a lighthouse", "a desert", "an old clock", "a river", "a chess game", "a night train")
STORIES = tuple(f"Write a long story about {topic}." for topic in TOPICS)
CLIP_SECONDS = 2, 20
QUESTION_SECONDS = 2, 8


@dataclass(frozen=True)
class Clip:
    name: str
    data: bytes  # the file
    text: str  # what it says
    language: str
    audio: Array  # decoded, at `ASR_RATE`

    @property
    def seconds(self) -> float:
        return len(self.audio) / ASR_RATE


def read_folder(folder: Path) -> list[Clip]:
    """Each line of its manifest.jsonl gives a `file`, its `text`, and perhaps its `language`."""
    clips = []
    for utterance in read_manifest(folder / MANIFEST):
        name, data = utterance.upload()
        try:
            audio = decoded(data, ASR_RATE, 3600)
        except OmniError as error:
            raise OmniError(f"{utterance.audio}: {error}") from None
        clips.append(Clip(name, data, utterance.text, utterance.language or "en", audio))
    if not clips:
        raise OmniError(f"{folder / MANIFEST} lists no clips")
    return clips


def lasting(clips: list[Clip], seconds: tuple[int, int]) -> list[Clip]:
    if fitting := [clip for clip in clips if seconds[0] <= clip.seconds <= seconds[1]]:
        return fitting
    raise OmniError(f"the folder has no fitting clip of {seconds[0]} to {seconds[1]} s")


def questions(clips: list[Clip]) -> list[Clip]:
    """The short ones in the folder's first language."""
    return lasting([c for c in clips if c.language == clips[0].language], QUESTION_SECONDS)


def spoken(texts: tuple[str, ...]) -> list[Clip]:
    """Synthetic clips, the same for every server, for when the user has none."""
    sounds = [(text, speak(text, ASR_RATE)) for text in texts]
    return [Clip("clip.wav", wav(audio, ASR_RATE), text, "en", audio) for text, audio in sounds]
