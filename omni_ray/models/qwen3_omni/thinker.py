"""The language model: it chats, transcribes, and tells the talker what to say.

For the talker, a chunk with `bulk` begins an utterance. `embeddings` are those of the next tokens
to say, and `last` ends it.
"""

import asyncio
import json
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from typing import Any

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import DecoderSpec
from omni_ray.engines.factory import load_engine
from omni_ray.engines.prompt import Prompt
from omni_ray.models.common.chat import ChatGenerator
from omni_ray.models.common.prompt_builder import PromptBuilder
from omni_ray.models.common.transcriber import Transcriber
from omni_ray.models.qwen3_omni import LANGUAGES, OmniOptions, modules
from omni_ray.models.qwen3_omni.prompts import user_turns, with_media
from omni_ray.payload import Array, Payload
from omni_ray.runtime.device import as_array
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.text.clauses import passages
from omni_ray.weights.safetensors import Weights

HEADER_TOKENS = 3  # <|im_start|>, assistant, a line break
VLLM_ARGS = {
    "model_class_overrides": {
        "Qwen3OmniMoeForConditionalGeneration": f"{__package__}.vllm_model:EmbeddedThinker"
    },
    "limit_mm_per_prompt": {"audio": 0, "video": 0},
    "skip_mm_profiling": True,
    "mm_processor_cache_gb": 0,
}


def decoder_of(checkpoint: Checkpoint, config: Any) -> DecoderSpec:
    return DecoderSpec(
        checkpoint,
        config.thinker_config.text_config.to_dict(),
        {"": modules.PREFIXES["thinker"]},
        lambda: modules.build("thinker", config),
        takes_media=True,
        sees=True,
        state_layer=config.talker_config.accept_hidden_layer
        if config.enable_audio_output
        else None,
        vllm_args=VLLM_ARGS,
    )


class OmniThinker:
    def __init__(
        self,
        checkpoint: Checkpoint,
        options: OmniOptions,
        templates: Mapping[str, str],
        runtime: Runtime,
    ) -> None:
        config = self._config = modules.read_config(checkpoint)
        prompter = PromptBuilder(checkpoint, templates)
        engine = load_engine(decoder_of(checkpoint, config), options, runtime)
        self._writer = ChatGenerator(checkpoint, prompter, engine, [config.im_end_token_id])
        self._transcriber = _OmniTranscriber(config, self._writer)
        # Read from the file as needed, since an engine's own copy may be in another process.
        self._table = Weights(checkpoint, framework="pt").sliced(
            "thinker.model.embed_tokens.weight"
        )

    def run(self, call: Call) -> Chunks:
        tasks = {"chat": self._chat, "speak": self._read_out, "transcribe": self._transcriber.run}
        return tasks[call.request.need("task", str)](call)

    def check_health(self) -> None:
        self._writer.engine.check_health()

    async def _chat(self, call: Call) -> Chunks:
        rendered = await self._writer.render(call)
        prompt = with_media(self._config, rendered.tokens, [item async for item in call.inputs])
        spoken = call.request.option("spoken", bool, False)
        prompt.wants_states = spoken and bool(prompt.media) and not call.emitted
        written = [token for chunk in call.emitted for token in chunk["tokens"]]
        said = call.emitted[-1].get("said", 0) if call.emitted else 0
        async with aclosing(self._writer.write(call, rendered, prompt)) as chunks:
            async for chunk in chunks:
                if not spoken:
                    yield chunk
                    continue
                bulk = None if written else await asyncio.to_thread(self._opening, prompt)
                written += chunk["tokens"]
                # As in the makers' code, the final token is left out, whatever ended the reply.
                before, said = said, min(chunk["shown"], len(written) - chunk["complete"])
                embeddings = self._embed(written[before:said])
                last = "finish_reason" in chunk
                yield Payload(chunk, bulk=bulk, embeddings=embeddings, said=said, last=last)

    async def _read_out(self, call: Call) -> Chunks:
        """The talker hears only embeddings, so a given text needs no language model at all."""
        done = call.emitted[-1]["offset"] if call.emitted else -1
        async for number, passage in numbered(passages(call.inputs), 0):
            if number > done and (chunk := await asyncio.to_thread(self._utterance, passage)):
                yield Payload(chunk, offset=number)

    def _utterance(self, text: str) -> Payload | None:
        if not text:
            return None
        prompter = self._writer.prompter
        messages = [{"role": "user", "content": f"Read this aloud, word for word:\n{text}"}]
        opening = self._opening(Prompt(prompter.build(json.dumps({"messages": messages})).tokens))
        # In `bulk`, so that the gateway does not keep a long text's embeddings.
        spoken = self._embed(prompter.safe.plain(text))
        return Payload(bulk={**opening, "embeddings": spoken}, last=True)

    def _opening(self, prompt: Prompt) -> dict[str, Array]:
        config = self._config
        users, kept = user_turns(config, prompt)
        rows, is_media = self._embed(users.tokens), np.zeros(len(users.tokens), bool)
        for media in users.media:
            is_media[media.start : media.start + len(media.rows)] = True
        if prompt.states is not None:
            rows[is_media] = prompt.states[kept][is_media]
        start = len(prompt.tokens) - 1 - list(prompt.tokens)[::-1].index(config.im_start_token_id)
        marks = [config.tts_pad_token_id, config.tts_bos_token_id, config.tts_eos_token_id]
        return {
            "rows": rows,
            "is_media": is_media,
            "positions": users.positions(),
            "header": self._embed(prompt.tokens[start : start + HEADER_TOKENS]),
            "marks": self._embed(marks),
        }

    def _embed(self, tokens: Sequence[int]) -> Array:
        rows = [as_array(self._table[token : token + 1]) for token in tokens]
        return np.concatenate(rows) if rows else np.zeros((0, self._table.get_shape()[1]), "f4")


class _OmniTranscriber(Transcriber):
    def __init__(self, config: Any, writer: ChatGenerator) -> None:
        super().__init__(writer.engine, writer.stop_tokens)
        self._config, self._prompter = config, writer.prompter

    async def prompt(self, request: Payload, audio: Array) -> Prompt:
        language = LANGUAGES.get(request.option("language", str, ""), "").title()
        subject = f"the {language} audio" if language else "the audio"
        task = f"Transcribe {subject} into text."
        if request.option("translate", bool, False):
            task = f"Listen to {subject} and produce a translation in English text."
        content = [{"type": "audio"}, {"type": "text", "text": task}]
        messages: list[dict[str, Any]] = [{"role": "user", "content": content}]
        if context := request.option("prompt", str, ""):
            messages.insert(0, {"role": "system", "content": context})
        rendered = await asyncio.to_thread(self._prompter.build, json.dumps({"messages": messages}))
        return with_media(
            self._config, rendered.tokens, [Payload(kind="audio", bulk={"rows": audio})]
        )

    def read(self, tokens: Sequence[int]) -> tuple[str, str | None]:
        return self._prompter.tokenizer.backend_tokenizer.decode(list(tokens)), None
