"""The thinker stage: chat, transcription, reading a text aloud, and duplex conversation."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing

import numpy as np

from omni_ray.engines.prompt import Prompt
from omni_ray.engines.torch.incremental import DecodeContext
from omni_ray.messages import (
    ChatMessage,
    ChatOptions,
    Chunk,
    Conversation,
    DuplexOptions,
    DuplexText,
    Embeddings,
    EncodedMedia,
    ReadingOptions,
    Stream,
    TextInput,
    TranscribeOptions,
)
from omni_ray.models.common.chat import ChatGenerator, GeneratedChunk
from omni_ray.models.common.media_digest import MediaDigest
from omni_ray.models.common.prompt_builder import RenderedPrompt
from omni_ray.models.common.transcriber import Transcriber
from omni_ray.models.minicpm_o import MiniOptions
from omni_ray.models.minicpm_o.duplex import DuplexDecoder
from omni_ray.models.minicpm_o.layout import MiniLayout
from omni_ray.models.minicpm_o.llm import MiniLlm, SpokenPrompt, rows_of
from omni_ray.models.minicpm_o.messages import SpokenPassage, TalkerText, TextStates
from omni_ray.models.minicpm_o.prompts import DUPLEX_ONLY, MiniPrompts, in_voice
from omni_ray.payload import Array
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime
from omni_ray.text.reading import read_passages
from omni_ray.text.spoken import AUTO, warm_up
from omni_ray.text.words import Reading

# The makers' model card gives the first two. The English one also translates Chinese.
TRANSCRIBE = "Please listen to the audio snippet carefully and transcribe the content."
TRANSCRIBE_CHINESE = "请仔细听这段音频片段，并将其内容逐字记录。"
READ = "Please read the following content."


class MiniThinker(Transcriber):
    """Runs every task on one Qwen3. For speech, it sends the talker `TextStates`."""

    def __init__(
        self,
        layout: MiniLayout,
        options: MiniOptions,
        templates: Mapping[str, str],
        runtime: Runtime,
    ) -> None:
        prompts = self._prompts = MiniPrompts(layout, templates, bool(options.prefix_tokens))
        self._llm = MiniLlm(layout, options, runtime, [prompts.ids[name] for name in DUPLEX_ONLY])
        ends = [prompts.ids["<|tts_eos|>"], prompts.ids["<|im_end|>"]]
        self._generator = ChatGenerator(layout.checkpoint, prompts.builder, self._llm, ends)
        self._duplex = DuplexDecoder(self._llm, prompts, options)
        warm_up(AUTO)
        super().__init__(self._llm, self._generator.stop_tokens, prompts.tokenizer)

    async def chat(
        self, call: Call, options: ChatOptions, media: AsyncIterator[EncodedMedia]
    ) -> Stream[GeneratedChunk]:
        conversation, encoded = options.conversation, []
        if options.spoken:
            conversation, encoded = in_voice(conversation), [await _voice(call)]
        encoded += [item async for item in media]
        rendered, prompt = await asyncio.to_thread(self._build_prompt, conversation, encoded)
        hidden: list[Array] = []
        if options.spoken:
            # JSON and tool calls need the punctuation that speech bans.
            has_json = rendered.tools or "json_format" in conversation
            banned = np.zeros(0, int) if has_json else self._prompts.unspoken
            prompt = SpokenPrompt(prompt.tokens, prompt.media, banned=banned, hidden_states=hidden)
        emitted = [GeneratedChunk.of(chunk) for chunk in call.emitted]
        output = [token for chunk in emitted for token in chunk.tokens]
        shown = emitted[-1].shown if emitted else 0
        async with aclosing(self._generator.generate(call, rendered, prompt)) as chunks:
            async for chunk in chunks:
                if not options.spoken:
                    yield chunk
                    continue
                output += chunk.tokens
                positions, shown = range(max(shown, chunk.reasoning), chunk.shown), chunk.shown
                kept = [n for n in positions if output[n] not in self._generator.stop_tokens]
                states = self._text_states([output[n] for n in kept], [hidden[n] for n in kept])
                yield chunk.carrying(states).carrying(Chunk(ends=chunk.finish_reason is not None))

    async def read_aloud(self, call: Call, text: AsyncIterator[TextInput]) -> Stream[Chunk]:
        """Prefill the text as the model's own reply, so that it cannot reword it."""
        voice = await _voice(call)
        passages = read_passages(text, await Reading.of(ReadingOptions.of(call.request)))
        async for number, (passage, pause) in numbered(passages, 0):
            if number <= call.last_offset:
                continue
            if pause:
                yield TalkerText(offset=number, pause=pause, ends=True)
            else:
                request = ChatMessage(role="user", content=f"{READ}\n{passage}")
                conversation = in_voice({"messages": [request]}, "")
                _, prompt = await asyncio.to_thread(self._build_prompt, conversation, [voice])
                tokens = self._prompts.plain(passage)
                context = DecodeContext([*rows_of(prompt), *tokens])
                _, hidden = await self._llm.decoder.step(context, None, len(tokens))
                states = self._text_states(tokens, hidden)
                yield SpokenPassage(offset=number, bulk=states, ends=True)

    def converse(
        self, call: Call, options: DuplexOptions, units: AsyncIterator[Chunk]
    ) -> Stream[DuplexText]:
        return self._duplex.converse(call, options, units)

    async def prompt(self, request: TranscribeOptions, audio: Array) -> Prompt:
        """The prompt that transcribes one window."""
        task = TRANSCRIBE_CHINESE if request.language == "zh" else TRANSCRIBE
        user = ChatMessage(role="user", content=[{"type": "text", "text": task}, {"type": "audio"}])
        system = [ChatMessage(role="system", content=request.prompt)] if request.prompt else []
        conversation = Conversation(messages=[*system, user])
        media = [EncodedMedia(bulk=Embeddings(rows=audio))]
        return (await asyncio.to_thread(self._build_prompt, conversation, media))[1]

    def read(self, tokens: Sequence[int]) -> tuple[str, str | None]:
        return self._prompts.tokenizer.decode(list(tokens)), None

    def _build_prompt(
        self, conversation: Conversation, media: Sequence[EncodedMedia]
    ) -> tuple[RenderedPrompt, Prompt]:
        rendered = self._prompts.builder.build(conversation)
        tokens = rendered.tokens
        # As in training, a reply to any audio begins as speech does.
        if any(item.kind == "audio" for item in media) and not rendered.prefill:
            tokens = [*tokens, self._prompts.ids["<|tts_bos|>"]]
        return rendered, self._prompts.with_media(tokens, media)

    def _text_states(self, tokens: Sequence[int], hidden: Sequence[Array]) -> TextStates:
        texts = self._prompts.tokenizer.decode_batch([[token] for token in tokens])
        return TextStates(token_ids=tokens, hidden_states=np.array(hidden), token_texts=texts)


async def _voice(call: Call) -> EncodedMedia:
    voice = await call.voice(Embeddings)
    # It opens every prompt, so without a digest nothing after it could be cached.
    digest = MediaDigest(digest=hashlib.sha256(voice.rows.tobytes()).digest())
    return EncodedMedia(bulk=voice).carrying(digest)
