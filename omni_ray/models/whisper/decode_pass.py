"""One pass of the decoder over one window: its logit masks, and its running log probability."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from omni_ray.engines.prompt import Prompt
from omni_ray.messages import TextEnding, TranscribeOptions
from omni_ray.models.whisper.messages import EncoderStates
from omni_ray.models.whisper.sizes import CONTEXT
from omni_ray.models.whisper.vocabulary import Vocabulary
from omni_ray.models.whisper.words import SECONDS_PER_FRAME
from omni_ray.payload import Array

LATEST_START = 50  # frames
NO_REPEATS = 4  # tokens
# Fast speech in a script that takes several tokens a letter stays under this.
TOKENS_PER_SECOND, SPARE_TOKENS = 25, 12
PEAK_STEP = 3  # frames; reading every one would slow each step of the decoder
NO_LIMIT = 2**31  # above every token
Floats = Sequence[float]


@dataclass(frozen=True)
class WindowRequest:
    """An encoded window, and how to decode it."""

    encoded: EncoderStates
    seconds: float
    options: TranscribeOptions
    language: str | None = None  # the request's, or an earlier window's; None detects it
    prompt: tuple[int, ...] = ()
    seed: int = 0
    timestamps: bool = False  # it then mishears more words, but skips fewer sentences
    no_repeats: bool = False  # it may not repeat a phrase
    locates: bool = False  # note where in the audio each token was heard
    language_only: bool = False  # stop once the language is detected

    @property
    def max_tokens(self) -> int:
        if self.language_only:
            return 1
        return min(math.ceil(self.seconds * TOKENS_PER_SECOND) + SPARE_TOKENS, CONTEXT // 2)

    @property
    def frames(self) -> int:
        """The frames over which its words are timed."""
        return max(int(self.seconds / SECONDS_PER_FRAME), 10)


@dataclass(frozen=True)
class LogitMask:
    """Which tokens may come next, of those that are not always suppressed."""

    lowest: int = 0  # no token below this may
    times: range = range(0)  # the timestamps that may
    banned: Collection[int] = ()


@dataclass(eq=False, kw_only=True)
class DecodePass(Prompt):
    """A prompt that carries its pass's state, which the runner fills in on the engine's thread."""

    request: WindowRequest
    vocab: Vocabulary
    language: str = ""
    language_probability: float | None = None  # if it was detected
    no_speech: float = 0.0
    generated: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # one for each of `generated`
    attention: list[Array] = field(default_factory=list)  # `[heads, frames]` for each token
    peaks: list[Array] = field(default_factory=list)  # each head's best frame, in `PEAK_STEP`s
    endings: list[Floats] = field(default_factory=list)  # each step's logprobs of `vocab.endings`
    _last_logits: Array = field(init=False)

    @property
    def logprob(self) -> float:
        return sum(self.logprobs)

    def detect_language(self, logits: Array) -> None:
        """`logits` are those of `vocab.languages`, in its order, after the start token."""
        if shortlist := self.request.options.languages:
            logits = np.where(np.isin(list(self.vocab.languages), shortlist), logits, -np.inf)
        best = int(logits.argmax())
        self.language = list(self.vocab.languages)[best]
        self.language_probability = math.exp(logits[best] - logsumexp(logits))

    def task_tokens(self) -> list[int]:
        """The control tokens that follow the start token, once the language is known."""
        request = self.request
        if request.language_only:
            return []
        return self.vocab.task(self.language, request.options.translate, request.timestamps)

    def accept(self, token: int, logprob: float | None = None, endings: Floats = ()) -> None:
        """The log probabilities are needed unless the token came from those of `mask_logits`."""
        if logprob is None:
            logits = self._last_logits
            logprob, *endings = (logits[[token, *self.vocab.endings]] - logsumexp(logits)).tolist()
        self.generated.append(token)
        self.logprobs.append(logprob)
        self.endings.append(endings)

    def ending(self) -> TextEnding | None:
        """What the model expected after the last word, once the pass has ended."""
        vocab, (*text, last) = self.vocab, self.generated
        # A timestamp would compete with the marks.
        if last != vocab.end or self.request.timestamps or not all(self.endings):
            return None
        words = [step for step, token in enumerate(text) if not vocab.is_punctuation(token)]
        # Part of a character may be part of a mark, such as Hindi's full stop.
        if not words or "\ufffd" in vocab.tokenizer.decode([text[words[-1]]]):
            return None
        no_mark, *marks = np.exp(self.endings[words[-1] + 1]).tolist()
        return TextEnding(stop=sum(marks), more=max(1 - no_mark - sum(marks), 0.0))

    def ends_with(self, token: int) -> bool:
        """Whether this token, once accepted, is the pass's last."""
        return token == self.vocab.end or len(self.generated) + 1 >= self.request.max_tokens

    def next_mask(self) -> LogitMask:
        generated = self.generated
        banned = set() if generated else set(self.vocab.suppressed_first)
        if self.request.no_repeats:
            tail = generated[1 - NO_REPEATS :]
            ends = range(len(tail), len(generated))
            banned |= {generated[n] for n in ends if generated[n - len(tail) : n] == tail}
        if self.request.timestamps:
            return LogitMask(*self._timestamp_rules(), banned)
        return LogitMask(banned=banned)

    def mask_logits(self, logits: Array) -> Array:
        """The logits, without the tokens that cannot come next."""
        mask, zero = self.next_mask(), self.vocab.first_time
        logits[self.vocab.suppressed] = logits[list(mask.banned)] = -np.inf
        logits[: mask.lowest] = logits[zero : mask.times.start] = -np.inf
        logits[max(zero, mask.times.stop) :] = -np.inf
        # Neighbouring timestamps split their probability, so their sum competes with the text.
        if mask.times and logsumexp(logits[zero:]) > logits[:zero].max():
            logits[:zero] = -np.inf
        self._last_logits = logits
        return logits

    def _timestamp_rules(self) -> tuple[int, range]:
        """Each segment is a timestamp, some text and a later timestamp."""
        zero, generated = self.vocab.first_time, self.generated
        times = [token for token in generated if token >= zero]
        if not generated:
            return zero, range(zero, zero + LATEST_START + 1)
        if generated[-1] < zero:
            return 0, range(times[-1] + 1, NO_LIMIT)
        if len(times) % 2:
            return 0, range(0)
        return self.vocab.end, range(times[-1], NO_LIMIT)


def logsumexp(logits: Array) -> float:
    best = float(logits.max())
    return best if best == -np.inf else best + float(np.log(np.exp(logits - best).sum()))
