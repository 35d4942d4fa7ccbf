"""The language model: it chats, transcribes, reads a given text, and holds a conversation.

The talker gets the tokens to be `said`, their `states`, their `script` as text, and whether the
utterance `ends`.
"""

import asyncio
import json
from collections.abc import Mapping, Sequence
from contextlib import aclosing

import numpy as np

from omni_ray.engines.prompt import Prompt
from omni_ray.engines.torch.incremental import DecodeContext
from omni_ray.models.common.chat import ChatGenerator
from omni_ray.models.common.prompt_builder import RenderedPrompt
from omni_ray.models.common.transcriber import Transcriber
from omni_ray.models.minicpm_o import MiniOptions
from omni_ray.models.minicpm_o.duplex import Duplex
from omni_ray.models.minicpm_o.layout import Layout
from omni_ray.models.minicpm_o.llm import Llm, SpokenPrompt, rows_of
from omni_ray.models.minicpm_o.prompts import DUPLEX_ONLY, Prompts, in_voice
from omni_ray.payload import Array, Payload
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.text.clauses import passages

# The makers' model card gives the first two. The English one also translates Chinese.
TRANSCRIBE = "Please listen to the audio snippet carefully and transcribe the content."
TRANSCRIBE_CHINESE = "请仔细听这段音频片段，并将其内容逐字记录。"
READ = "Please read the following content."


class MiniThinker:
    def __init__(
        self, layout: Layout, options: MiniOptions, templates: Mapping[str, str], runtime: Runtime
    ) -> None:
        prompts = self._prompts = Prompts(layout, templates)
        llm = self._llm = Llm(layout, options, runtime, [prompts.ids[name] for name in DUPLEX_ONLY])
        ends = [prompts.ids["<|tts_eos|>"], prompts.ids["<|im_end|>"]]
        self._writer = ChatGenerator(layout.checkpoint, prompts.prompter, llm, ends)
        self._tasks = {
            "chat": self._chat,
            "speak": self._read_out,
            "transcribe": _MiniTranscriber(prompts, self._writer).run,
            "duplex": Duplex(llm, prompts, options).run,
        }

    def run(self, call: Call) -> Chunks:
        return self._tasks[call.request.need("task", str)](call)

    def check_health(self) -> None:
        self._llm.check_health()

    async def _chat(self, call: Call) -> Chunks:
        conversation, media = call.request.need("conversation", str), []
        if spoken := call.request.option("spoken", bool, False):
            conversation, media = in_voice(json.loads(conversation)), [await _voice(call)]
        media += [item async for item in call.inputs]
        rendered, prompt = await asyncio.to_thread(_prompt, self._prompts, conversation, media)
        states: list[Array] = []
        if spoken:
            banned = self._prompts.unspoken[
                : 0 if rendered.tools else None
            ]  # a call needs its signs
            prompt = SpokenPrompt(prompt.tokens, prompt.media, banned=banned, written=states)
        written = [token for chunk in call.emitted for token in chunk["tokens"]]
        shown = call.emitted[-1]["shown"] if call.emitted else 0
        async with aclosing(self._writer.write(call, rendered, prompt)) as chunks:
            async for chunk in chunks:
                written += chunk["tokens"]
                places, shown = range(shown, chunk["shown"]), chunk["shown"]
                if spoken:
                    kept = [n for n in places if written[n] not in self._writer.stop_tokens]
                    speech = self._speech([written[n] for n in kept], [states[n] for n in kept])
                    yield Payload(chunk, **speech, ends="finish_reason" in chunk)
                else:
                    yield chunk

    async def _read_out(self, call: Call) -> Chunks:
        """The model is made to have written the text, so it cannot reword it."""
        voice, done = await _voice(call), call.emitted[-1]["offset"] if call.emitted else -1
        async for number, text in numbered(passages(call.inputs), 0):
            if number > done and text:
                asking = {"messages": [{"role": "user", "content": f"{READ}\n{text}"}]}
                _, prompt = await asyncio.to_thread(
                    _prompt, self._prompts, in_voice(asking, ""), [voice]
                )
                said = self._prompts.plain(text)
                context = DecodeContext([*rows_of(prompt), *said])
                _, states = await self._llm.stepper.step(context, None, len(said))
                # In `bulk`, so that the gateway does not keep a long text's states.
                yield Payload(offset=number, bulk=self._speech(said, states), ends=True)

    def _speech(self, said: Sequence[int], states: Sequence[Array]) -> Payload:
        script = self._prompts.tokenizer.decode_batch([[token] for token in said])
        return Payload(said=said, states=np.array(states), script=script)


class _MiniTranscriber(Transcriber):
    def __init__(self, prompts: Prompts, writer: ChatGenerator) -> None:
        super().__init__(writer.engine, writer.stop_tokens)
        self._prompts = prompts

    async def prompt(self, request: Payload, audio: Array) -> Prompt:
        task = TRANSCRIBE_CHINESE if request.get("language") == "zh" else TRANSCRIBE
        content = [{"type": "text", "text": task}, {"type": "audio"}]
        messages: list[dict[str, object]] = [{"role": "user", "content": content}]
        if context := request.option("prompt", str, ""):
            messages.insert(0, {"role": "system", "content": context})
        given = json.dumps({"messages": messages}), [Payload(kind="audio", bulk={"rows": audio})]
        return (await asyncio.to_thread(_prompt, self._prompts, *given))[1]

    def read(self, tokens: Sequence[int]) -> tuple[str, str | None]:
        return self._prompts.tokenizer.decode(list(tokens)), None


async def _voice(call: Call) -> Payload:
    return Payload(kind="audio", bulk={"rows": (await call.conditioning("rows"))["rows"]})


def _prompt(
    prompts: Prompts, conversation: str, media: Sequence[Payload]
) -> tuple[RenderedPrompt, Prompt]:
    """As in training, a reply to any audio begins as speech does."""
    rendered = prompts.prompter.build(conversation)
    speaks = any(item["kind"] == "audio" for item in media) and not rendered.prefill
    return rendered, prompts.with_media(
        rendered.tokens + [prompts.ids["<|tts_bos|>"]] * speaks, media
    )
