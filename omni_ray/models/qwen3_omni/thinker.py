"""Qwen3-Omni's thinker stage: it chats, transcribes, and sends the talker the text's embeddings."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import DecoderSpec
from omni_ray.engines.factory import load_engine
from omni_ray.engines.prompt import Prompt
from omni_ray.messages import (
    ChatMessage,
    ChatOptions,
    ContentPart,
    Embeddings,
    EncodedMedia,
    ReadingOptions,
    ReplyChunk,
    Stream,
    TextInput,
    TranscribeOptions,
    TranscriptChunk,
)
from omni_ray.models.common.chat import ChatGenerator
from omni_ray.models.common.prompt_builder import PromptBuilder
from omni_ray.models.common.transcriber import Transcriber
from omni_ray.models.qwen3_omni import LANGUAGES, OmniOptions, modules
from omni_ray.models.qwen3_omni.messages import OmniTalkerInput, OmniTalkerPrompt, OmniThinkerResume
from omni_ray.models.qwen3_omni.prompts import user_turns, with_media
from omni_ray.payload import Array
from omni_ray.runtime.device import as_array
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Thinker
from omni_ray.text.reading import read_passages
from omni_ray.text.reasoning import without_reasoning
from omni_ray.text.spoken import AUTO, warm_up
from omni_ray.text.words import Reading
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
    state_layer = config.talker_config.accept_hidden_layer if config.enable_audio_output else None
    return DecoderSpec(
        checkpoint,
        config.thinker_config.text_config.to_dict(),
        {"": modules.PREFIXES["thinker"]},
        lambda: modules.build("thinker", config),
        takes_media=True,
        mrope=True,
        state_layer=state_layer,
        vllm_args=VLLM_ARGS,
    )


class OmniThinker(Thinker):
    """The language model, on any engine."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        options: OmniOptions,
        templates: Mapping[str, str],
        runtime: Runtime,
    ) -> None:
        warm_up(AUTO)
        config = self._config = modules.read_config(checkpoint)
        builder = PromptBuilder(checkpoint, templates, caches=bool(options.prefix_tokens))
        engine = load_engine(decoder_of(checkpoint, config), options, runtime)
        self._generator = ChatGenerator(checkpoint, builder, engine, [config.im_end_token_id])
        self._transcriber = _OmniTranscriber(config, self._generator)
        # Read from the file as needed, since an engine's own copy may be in another process.
        weights = Weights(checkpoint, framework="pt")
        self._table = weights.sliced("thinker.model.embed_tokens.weight")

    def check_health(self) -> None:
        self._generator.engine.check_health()

    def transcribe(
        self, call: Call, options: TranscribeOptions, windows: AsyncIterator[EncodedMedia]
    ) -> Stream[TranscriptChunk]:
        return self._transcriber.transcribe(call, options, windows)

    async def chat(
        self, call: Call, options: ChatOptions, media: AsyncIterator[EncodedMedia]
    ) -> Stream[ReplyChunk]:
        rendered = await self._generator.render(call)
        prompt = with_media(self._config, rendered.tokens, [item async for item in media])
        prompt.wants_states = options.spoken and bool(prompt.media) and not call.emitted
        tokens = [token for chunk in call.emitted for token in ReplyChunk.of(chunk).tokens]
        resume = call.resume_state(OmniThinkerResume)
        start = resume.spoken_tokens if resume else 0
        async with aclosing(self._generator.generate(call, rendered, prompt)) as chunks:
            async for chunk in chunks:
                if not options.spoken:
                    yield chunk
                    continue
                bulk = None if tokens else await asyncio.to_thread(self._talker_prompt, prompt)
                tokens += chunk.tokens
                # As in the makers' code, the final token is left out, whatever ended the reply.
                end = min(chunk.shown, len(tokens) - 1 if chunk.complete else len(tokens))
                start = max(start, chunk.reasoning)
                for_talker = OmniTalkerInput(
                    bulk=bulk,
                    embeddings=self._embed(tokens[start:end]),
                    ends=chunk.finish_reason is not None,
                    resume=OmniThinkerResume(spoken_tokens=end),
                )
                yield chunk.carrying(for_talker)
                start = end

    async def read_aloud(
        self, call: Call, text: AsyncIterator[TextInput]
    ) -> Stream[OmniTalkerInput]:
        """Embed each passage. The talker reads only embeddings, so nothing is generated."""
        passages = read_passages(text, await Reading.of(ReadingOptions.of(call.request)))
        async for number, passage in numbered(passages, 0):
            if number <= call.last_offset:
                continue
            if passage.pause:
                yield OmniTalkerInput(offset=number, pause=passage.pause)
            else:
                bulk = await asyncio.to_thread(self._read_aloud_prompt, passage.text)
                yield OmniTalkerInput(offset=number, bulk=bulk, ends=True)

    def _read_aloud_prompt(self, text: str) -> OmniTalkerPrompt:
        builder = self._generator.prompter
        message = ChatMessage(role="user", content=f"Read this aloud, word for word:\n{text}")
        prompt = Prompt(builder.build({"messages": [message]}).tokens)
        # In the bulk, so that the gateway does not keep a long text's embeddings.
        return self._talker_prompt(prompt, self._embed(builder.safe.plain(text)))

    def _talker_prompt(self, prompt: Prompt, embeddings: Array | None = None) -> OmniTalkerPrompt:
        config = self._config
        users, kept = user_turns(config, prompt)
        is_media = users.media_mask()
        # Each token once, so that a long call's text is not read and sent in full each turn.
        distinct, order = np.unique(np.array(users.tokens, int), return_inverse=True)
        rows = self._embed(distinct.tolist())
        if prompt.states is not None:
            order[is_media] = len(rows) + np.arange(is_media.sum())
            rows = np.concatenate([rows, prompt.states[np.flatnonzero(kept)[is_media]]])
        start = len(prompt.tokens) - 1 - list(prompt.tokens)[::-1].index(config.im_start_token_id)
        marks = [config.tts_pad_token_id, config.tts_bos_token_id, config.tts_eos_token_id]
        return OmniTalkerPrompt(
            rows=rows,
            order=order,
            is_media=is_media,
            positions=users.positions(),
            # Without states, the rows are not what the media's keys stand for.
            cache_keys=users.cache_keys[: 0 if users.media and prompt.states is None else None],
            header=self._embed(prompt.tokens[start : start + HEADER_TOKENS]),
            marks=self._embed(marks),
            embeddings=embeddings,
        )

    def _embed(self, tokens: Sequence[int]) -> Array:
        rows = [as_array(self._table[token : token + 1]) for token in tokens]
        return np.concatenate(rows) if rows else np.zeros((0, self._table.get_shape()[1]), "f4")


class _OmniTranscriber(Transcriber):
    def __init__(self, config: Any, generator: ChatGenerator) -> None:
        tokenizer = generator.prompter.tokenizer.backend_tokenizer
        super().__init__(generator.engine, generator.stop_tokens, tokenizer)
        self._config, self._builder = config, generator.prompter

    async def prompt(self, request: TranscribeOptions, audio: Array) -> Prompt:
        language = LANGUAGES.get(request.language or "", "").title()
        subject = f"the {language} audio" if language else "the audio"
        task = f"Transcribe {subject} into text."
        if request.translate:
            task = f"Listen to {subject} and produce a translation in English text."
        content: list[ContentPart] = [{"type": "audio"}, {"type": "text", "text": task}]
        messages = [ChatMessage(role="user", content=content)]
        if request.prompt:
            messages.insert(0, ChatMessage(role="system", content=request.prompt))
        # Reasoning would use up a transcript's tokens. A variant that speaks does not reason, and
        # was not trained on an empty think block.
        as_trained = self._config.enable_audio_output
        rendered = await asyncio.to_thread(self._builder.build, {"messages": messages}, as_trained)
        clip = EncodedMedia(kind="audio", bulk=Embeddings(rows=audio))
        return with_media(self._config, rendered.tokens, [clip])

    def read(self, tokens: Sequence[int]) -> tuple[str, str | None]:
        text = self._builder.tokenizer.backend_tokenizer.decode(list(tokens))
        return without_reasoning(text), None
