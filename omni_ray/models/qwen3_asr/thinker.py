"""Qwen3-ASR's thinker stage. The decoder generates `language X<asr_text>`, then the transcript."""

import asyncio
import re
from collections.abc import Sequence

from transformers import Qwen2Tokenizer, Qwen3Config, Qwen3ForCausalLM

from omni_ray.checkpoint import TOKENIZER_FILES, Checkpoint
from omni_ray.engines.base import DecoderSpec, EngineOptions
from omni_ray.engines.factory import load_engine
from omni_ray.engines.prompt import MediaEmbeddings, Prompt
from omni_ray.messages import TranscribeOptions
from omni_ray.models.common.transcriber import Transcriber
from omni_ray.models.qwen3_asr.layout import LANGUAGES, AsrLayout
from omni_ray.payload import Array
from omni_ray.stages import Runtime
from omni_ray.text.tokens import SafeTokenizer

# Where each comes after the ordinary vocabulary, for a tokenizer that does not list them.
CONTROLS = {
    "<|endoftext|>": 0,
    "<|im_start|>": 1,
    "<|im_end|>": 2,
    "<|audio_start|>": 26,
    "<|audio_end|>": 27,
    "<|audio_pad|>": 33,
    "<asr_text>": 61,
}
CODES = {name.lower(): code for code, name in LANGUAGES.items()}
BARE_HEADER = re.compile(r"\s*language \w*\s*")
# The tower is in another stage, and vLLM leaves out one that no request may use.
VLLM_ARGS = {"limit_mm_per_prompt": {"audio": 0}, "skip_tokenizer_init": True}


class AsrThinker(Transcriber):
    def __init__(
        self, checkpoint: Checkpoint, layout: AsrLayout, options: EngineOptions, runtime: Runtime
    ) -> None:
        tokenizer = Qwen2Tokenizer.from_pretrained(checkpoint.gather(TOKENIZER_FILES))
        self._tokenizer = tokenizer.backend_tokenizer
        self._plain = SafeTokenizer(self._tokenizer).plain
        self._ordinary: int = self._tokenizer.get_vocab_size(with_added_tokens=False)
        listed = tokenizer.get_added_vocab()
        self._ids = {name: listed.get(name, self._ordinary + n) for name, n in CONTROLS.items()}
        decoder = DecoderSpec(
            checkpoint,
            layout.text,
            layout.names,
            lambda: Qwen3ForCausalLM(Qwen3Config.from_dict(layout.text)),
            takes_media=True,
            vllm_args=VLLM_ARGS,
        )
        ends = frozenset({self._ids["<|endoftext|>"], self._ids["<|im_end|>"]})
        super().__init__(load_engine(decoder, options, runtime), ends, self._tokenizer)

    async def prompt(self, request: TranscribeOptions, audio: Array) -> Prompt:
        ids, plain = self._ids, self._plain
        context = await asyncio.to_thread(plain, f"system\n{request.prompt}")
        between = [ids["<|im_end|>"], *plain("\n"), ids["<|im_start|>"]]
        before = [ids["<|im_start|>"], *context, *between, *plain("user\n"), ids["<|audio_start|>"]]
        after = [ids["<|audio_end|>"], *between, *plain("assistant\n")]
        if language := request.language:
            after += [*plain(f"language {LANGUAGES[language]}"), ids["<asr_text>"]]
        tokens = [*before, *[ids["<|audio_pad|>"]] * len(audio), *after]
        return Prompt(tokens, [MediaEmbeddings(len(before), audio)])

    def read(self, tokens: Sequence[int]) -> tuple[str, str | None]:
        """Split off the header. It ends at a token that no text can spell, so none can forge it."""
        marks = [n for n, token in enumerate(tokens) if token == self._ids["<asr_text>"]]
        end = marks[-1] if marks else 0
        header, text = self._text(tokens[:end]), self._text(tokens[end:])
        if not marks and BARE_HEADER.fullmatch(text):  # it stopped before the transcript
            header, text = text, ""
        return text, CODES.get(header.lower().removeprefix("language").strip())

    def _text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode([token for token in tokens if token < self._ordinary]))
