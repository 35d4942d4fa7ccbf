"""Decodes a batch of encoded windows. Blocking: the thinker calls it on its worker."""

import math
from dataclasses import dataclass, replace
from typing import Any

import ctranslate2
import numpy as np
from transformers import AutoTokenizer

from omni_ray.checkpoint import TOKENIZER_FILES, Checkpoint
from omni_ray.errors import ConfigError
from omni_ray.models.whisper.convert import load_decoder
from omni_ray.models.whisper.words import SECONDS_PER_FRAME, timed_words
from omni_ray.payload import Array
from omni_ray.text.loops import cut_loop
from omni_ray.text.tokens import SafeTokenizer

CONTEXT = 448
PROMPT_TOKENS = CONTEXT // 2 - 5
# Fast speech in a script that takes several tokens a letter stays under this.
TOKENS_PER_SECOND, SPARE_TOKENS = 25, 12
FRAMES_PER_SECOND = 100
# Ordinary speech is over three tokens a second, and a window has under a second of margin.
SPARSE, SILENT_END = 1.6, 2.5
# The makers' thresholds for "this was no speech".
NO_SPEECH, UNSURE = 0.6, -1.0


@dataclass(frozen=True)
class Window:
    states: Array
    seconds: float
    language: str | None = None
    prompt: tuple[int, ...] = ()
    translate: bool = False
    temperature: float = 0.0
    words: bool = False
    timestamps: bool = False  # it then mishears more words, but skips fewer sentences

    @property
    def kind(self) -> tuple[int, float]:
        """Windows can share a batch if they agree in this."""
        return len(self.prompt), self.temperature


@dataclass(frozen=True)
class Heard:
    language: str
    tokens: list[int]
    text: str
    logprob: float
    no_speech: float
    words: list[dict[str, Any]] | None = None


class Decoder:
    def __init__(self, checkpoint: Checkpoint, multilingual: bool, precision: str, threads: int):
        folder = checkpoint.gather(TOKENIZER_FILES)
        self._tokenizer = AutoTokenizer.from_pretrained(folder).backend_tokenizer
        self._safe = SafeTokenizer(self._tokenizer)
        self._multilingual = multilingual
        size = checkpoint.json("config.json")["vocab_size"]
        # Older tokenizers leave out the timestamps at the end.
        known = {number: token for token, number in self._tokenizer.get_vocab().items()}
        vocabulary = [known.get(number, f"<|time {number}|>") for number in range(size)]
        self._model = load_decoder(checkpoint, vocabulary, precision, threads)
        self._end = self._token("endoftext")

    def prompt(self, text: str) -> tuple[int, ...]:
        """Only its end fits, as in the makers' own code."""
        tail = text.strip()[-PROMPT_TOKENS * 32 :]
        return tuple(self._safe.plain(f" {tail}")[-PROMPT_TOKENS:]) if tail else ()

    def decode(self, windows: list[Window]) -> list[Heard]:
        windows = self._with_languages(windows)
        heard = []
        for window, result in zip(windows, self._generate(windows), strict=True):
            heard.append(self._read(window, self._checked(window, result), result))
        return heard

    def _with_languages(self, windows: list[Window]) -> list[Window]:
        if not self._multilingual:
            return [replace(window, language="en") for window in windows]
        unknown = [window for window in windows if not window.language]
        ranked = iter(self._model.detect_language(_states(unknown)) if unknown else ())
        return [w if w.language else replace(w, language=next(ranked)[0][0][2:-2]) for w in windows]

    def _generate(self, windows: list[Window], **options: Any) -> list[Any]:
        prompts = [self._context(window) for window in windows]
        temperature = windows[0].temperature
        if temperature > 0.01:
            options |= {"sampling_topk": 0, "sampling_temperature": temperature}
        results: list[Any] = self._model.generate(
            _states(windows),
            prompts,
            beam_size=1,
            # It writes at most half of this, and at most this less the prompt.
            max_length=max(2 * (most := max(map(self._room, windows))), most + len(prompts[0])),
            return_scores=True,
            return_no_speech_prob=True,
            **options,
        )
        return results

    def _room(self, window: Window) -> int:
        spoken = math.ceil(window.seconds * TOKENS_PER_SECOND) + SPARE_TOKENS
        return min(spoken, CONTEXT // 2, CONTEXT - len(self._context(window)))

    def _checked(self, window: Window, result: Any) -> list[int]:
        """The text's tokens. A window is all speech, so little text means that some was skipped."""
        tokens = self._without_loop(window, result)
        if len(tokens) < SPARSE * (window.seconds - SILENT_END):
            timed = replace(window, timestamps=True)
            other = self._without_loop(timed, self._generate([timed])[0])
            if len(other) > len(tokens) + 2:
                return other
        return tokens

    def _without_loop(self, window: Window, result: Any) -> list[int]:
        """People repeat themselves too, so only a text that outruns its audio is a loop."""
        room = self._room(window)
        tokens = self._text_tokens(result, room)
        outruns = (
            len(result.sequences_ids[0]) >= room or self._last_time(result) > window.seconds + 3
        )
        if not outruns or cut_loop(tokens) == tokens:
            return tokens
        plain = replace(window, timestamps=False)
        (again,) = self._generate([plain], repetition_penalty=1.2, no_repeat_ngram_size=4)
        retried = self._text_tokens(again, room)
        return retried if len(retried) < room else cut_loop(tokens)

    def _text_tokens(self, result: Any, room: int) -> list[int]:
        return [token for token in result.sequences_ids[0][:room] if token < self._end]

    def _last_time(self, result: Any) -> float:
        zero = self._token("notimestamps") + 1
        return float(max([zero, *result.sequences_ids[0]]) - zero) * SECONDS_PER_FRAME

    def _read(self, window: Window, tokens: list[int], result: Any) -> Heard:
        assert window.language
        length = len(result.sequences_ids[0])
        logprob = result.scores[0] * length / (length + 1) if length else 0.0
        silent = result.no_speech_prob > NO_SPEECH and logprob < UNSURE
        tokens = [] if silent else tokens
        text = self._tokenizer.decode(tokens)
        words = self._words(window, tokens) if window.words else None
        return Heard(window.language, tokens, text, logprob, result.no_speech_prob, words)

    def _words(self, window: Window, tokens: list[int]) -> list[dict[str, Any]]:
        if not tokens:
            return []
        frames = max(int(window.seconds * FRAMES_PER_SECOND), 20)
        (aligned,) = self._model.align(_states([window]), self._start(window), [tokens], frames)
        return timed_words(self._tokenizer, tokens, aligned.alignments, window.seconds)

    def _context(self, window: Window) -> list[int]:
        previous = [self._token("startofprev"), *window.prompt] if window.prompt else []
        mode = [] if window.timestamps else [self._token("notimestamps")]
        return [*previous, *self._start(window), *mode]

    def _start(self, window: Window) -> list[int]:
        names = ["startoftranscript"]
        if self._multilingual:
            names += [str(window.language), "translate" if window.translate else "transcribe"]
        return [self._token(name) for name in names]

    def _token(self, name: str) -> int:
        if (token := self._tokenizer.token_to_id(f"<|{name}|>")) is None:
            raise ConfigError(f"the Whisper tokenizer lacks <|{name}|>")
        return int(token)


def _states(windows: list[Window]) -> Any:
    return ctranslate2.StorageView.from_array(np.stack([window.states for window in windows]))
