"""Whisper's tokenizer, and the control tokens that open a transcript."""

from collections.abc import Iterable
from unicodedata import category

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError
from omni_ray.models.whisper.sizes import CONTEXT
from omni_ray.text.tokens import SafeTokenizer
from omni_ray.weights.tokenizer import load_tokenizer

PROMPT_TOKENS = CONTEXT // 2 - 5
SENTENCE_MARKS = (*".?!。？！؟", '."', '?"', '!"', " ?", " !")


class Vocabulary:
    """Token ids. Text comes before `end`, and timestamps from `first_time` on."""

    def __init__(self, checkpoint: Checkpoint, languages: Iterable[str]) -> None:
        self.tokenizer = load_tokenizer(checkpoint).backend_tokenizer
        self._safe = SafeTokenizer(self.tokenizer)
        self.languages = {code: self._token(code) for code in languages}
        self.end, self.start = self._token("endoftext"), self._token("startoftranscript")
        self.first_time = self._token("notimestamps") + 1
        self.no_speech = self.first_time - 2  # its name changed between releases
        config = checkpoint.json("config.json") | checkpoint.optional_json("generation_config.json")
        controls = range(self.end + 1, self.first_time)
        self.suppressed = np.array([*(config.get("suppress_tokens") or ()), *controls])
        self.suppressed_first = np.array(config.get("begin_suppress_tokens") or (), int)
        marks = [self._safe.plain(mark) for mark in SENTENCE_MARKS]
        # The end of the text, and then each mark that is one token.
        self.endings = [self.end, *(mark[0] for mark in marks if len(mark) == 1)]

    def prompt(self, text: str) -> tuple[int, ...]:
        """The tokens of a user's prompt. Only its end is kept, as in OpenAI's code."""
        tail = text.strip()[-PROMPT_TOKENS * 32 :]
        tokens = self._safe.plain(f" {tail}")[-PROMPT_TOKENS:]
        return (self._token("startofprev"), *tokens) if tail else ()

    def task(self, language: str, translate: bool, timestamps: bool) -> list[int]:
        """The control tokens that follow the start token."""
        task = "translate" if translate else "transcribe"
        names = [language, task] if len(self.languages) > 1 else []
        return [self._token(name) for name in (names if timestamps else [*names, "notimestamps"])]

    def is_punctuation(self, token: int) -> bool:
        return all(category(each)[0] in "PZ" for each in self.tokenizer.decode([token]))

    def _token(self, name: str) -> int:
        if (token := self.tokenizer.token_to_id(f"<|{name}|>")) is None:
            raise ConfigError(f"the Whisper tokenizer lacks <|{name}|>")
        return int(token)
