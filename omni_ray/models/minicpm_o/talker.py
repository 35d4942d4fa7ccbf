"""The talker stage: the thinker's tokens and hidden states to codes."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch.nn.functional import linear

from omni_ray.engines.torch.incremental import DecodeContext, IncrementalDecoder
from omni_ray.errors import BadPayload
from omni_ray.messages import Stream, TalkerOptions, WordTime
from omni_ray.models.common.speech.code_sampler import CodeSampler
from omni_ray.models.common.speech.shapes import CODES_PER_SECOND, LOOKAHEAD
from omni_ray.models.minicpm_o import MiniOptions, speech_lm, weights
from omni_ray.models.minicpm_o.layout import MiniLayout
from omni_ray.models.minicpm_o.messages import MiniCodes, MiniTalkerResume, TalkerText, TextStates
from omni_ray.models.minicpm_o.speech_lm import MiniSpeechLm, TalkerRow, TextToken
from omni_ray.runtime.device import Placement
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered, stream_of
from omni_ray.stages import Call, Runtime, Talker
from omni_ray.text.marks import spread, usual_duration
from omni_ray.weights.pickles import weight_norm

GROUP, LONGEST_GROUP = 10, 500  # a group's tokens, and the most codes for them
NumberedTexts = AsyncIterator[tuple[int, TalkerText]]


@dataclass(frozen=True)
class _TextGroup:
    rows: list[TalkerRow]
    ends: bool
    text: str = ""
    unit: TalkerText | None = None  # in duplex, the chunk that it came from


class MiniTalker(Talker[TalkerText]):
    """Alternates between prefilling a group of text tokens and generating the group's codes."""

    input_type = TalkerText

    def __init__(self, layout: MiniLayout, options: MiniOptions, runtime: Runtime) -> None:
        shape = self._shape = layout.config.tts_config
        self._temperature, self._stop = options.talker_temperature, shape.num_audio_tokens - 1
        device = Placement.of(runtime, options.engine.precision_on(runtime))
        model = weights.load(lambda: MiniSpeechLm(shape), layout, device, "tts.")
        stored = model.head_code[0].parametrizations.weight
        weight = weight_norm(stored.original0, stored.original1).to(device.dtype)
        head = partial(linear, weight=weight)
        compiles = options.engine.compiles_on(runtime)
        self._decoder = IncrementalDecoder[TalkerRow](
            model.model, head, model.embed, device, runtime, options.max_batch, compiles
        )
        self._decoder.warm_up(TextToken(0, np.zeros(shape.llm_dim, np.float32)))

    async def talk(
        self, call: Call, options: TalkerOptions, inputs: AsyncIterator[TalkerText]
    ) -> Stream[MiniCodes]:
        await call.conditioning()  # empty: the voice reaches it through the hidden states
        # An utterance's first chunk has `consumed`, so these are all of one utterance.
        resumed = call.resume_states(MiniTalkerResume)
        offset = MiniCodes.of(call.emitted[0]).offset if resumed else 0
        start = resumed[0].start if resumed else 0
        texts, playback = numbered(inputs, call.consumed), PlaybackClock()
        grouped = self._unit_groups if call.task == "duplex" else self._token_groups
        async for number, first in texts:
            sampler = CodeSampler(self._decoder, call.seed, number, playback, resumed)
            groups = grouped(_utterance(first, texts))
            consumed: int | None = number
            length = LOOKAHEAD  # the vocoder begins with so many codes of silence
            chunks = self._generate(groups, sampler, start)
            if first.pause:
                length = max(round(first.pause * CODES_PER_SECOND), 1)
                chunks = stream_of([MiniCodes(codes=np.zeros(0, int), ends=True, silence=length)])
            async with aclosing(chunks):
                async for chunk in chunks:
                    resume = MiniTalkerResume(start=start, drawn=sampler.since_last())
                    if offset > call.last_offset:
                        yield replace(chunk, offset=offset, consumed=consumed, resume=resume)
                    offset, consumed = offset + 1, None
                    length += len(chunk.codes)
            start, resumed = start + length, []

    def check_health(self) -> None:
        self._decoder.check_health()

    async def _generate(
        self, groups: AsyncIterator[_TextGroup], sampler: CodeSampler[TalkerRow], start: int
    ) -> Stream[MiniCodes]:
        """One utterance's codes: a chunk for each second, or in duplex for each unit."""
        shape, context, previous = self._shape, DecodeContext[TalkerRow](), list[TalkerRow]()
        codes, sent, words = list[int](), 0, list[WordTime]()
        async for group in groups:
            unit = group.unit
            limit = CODES_PER_SECOND if unit else LONGEST_GROUP
            may_stop = not unit or group.ends or not previous  # in mid-turn, it fills its second
            banned = [] if may_stop else [self._stop]
            slides = shape.attention_type == "sliding_recompute" and not unit
            if slides or len(context) + len(group.rows) + limit > shape.max_position_embeddings:
                context = DecodeContext(previous)
            context.pending += group.rows
            seconds = (start + LOOKAHEAD + len(codes)) / CODES_PER_SECOND
            marks = spread(group.text, seconds, usual_duration(group.text, 1))
            words += [WordTime(word=mark.word, start=mark.start, end=mark.end) for mark in marks]
            first = len(codes)
            while len(codes) - first < limit:
                recent = codes[first:] if unit else codes
                trim = bool(codes) and not unit
                rule = partial(speech_lm.code_draw, recent, banned, self._temperature, trim)
                if (code := await sampler.sample(context, rule)) == self._stop:
                    break
                codes.append(code)
                context.pending.append(code)
                if len(codes) - sent == CODES_PER_SECOND and not unit:
                    yield MiniCodes(codes=np.array(codes[sent:], int), words=words)
                    sent, words = len(codes), []
            if unit or group.ends:
                rest = np.array(codes[sent:], int)
                chunk = MiniCodes(codes=rest, words=words or None, ends=group.ends)
                if unit:
                    chunk = replace(chunk, unit=unit.unit, reply=unit.reply, segment=unit.segment)
                yield chunk
                sent = len(codes)
            previous = [*group.rows, *codes[first:]]

    async def _unit_groups(self, chunks: AsyncIterator[TalkerText]) -> AsyncIterator[_TextGroup]:
        begin = TextToken(self._shape.audio_bos_token_id)
        async for chunk in chunks:
            yield _TextGroup([*_tokens(chunk.states), begin], chunk.ends, unit=chunk)

    async def _token_groups(self, chunks: AsyncIterator[TalkerText]) -> AsyncIterator[_TextGroup]:
        """Ten tokens are a group once an eleventh shows that they are not the last."""
        begin = TextToken(self._shape.audio_bos_token_id)
        rows, texts = list[TextToken](), list[str]()
        async for chunk in chunks:
            states = chunk.states
            rows += _tokens(states)
            texts += states.token_texts
            while len(rows) > GROUP:
                yield _TextGroup([*rows[:GROUP], begin], False, "".join(texts[:GROUP]))
                del rows[:GROUP], texts[:GROUP]
        if rows:
            end = TextToken(self._shape.text_eos_token_id)
            yield _TextGroup([*rows, end, begin], True, "".join(texts))


async def _utterance(chunk: TalkerText, inputs: NumberedTexts) -> AsyncIterator[TalkerText]:
    """This chunk and those after it, up to the one that `ends`."""
    yield chunk
    while not chunk.ends:
        if (following := await anext(inputs, None)) is None:
            if chunk.unit is not None:  # a conversation can end at any time
                return
            raise BadPayload("the thinker's stream ended in mid-utterance")
        _, chunk = following
        yield chunk


def _tokens(states: TextStates) -> list[TextToken]:
    return [TextToken(*pair) for pair in zip(states.token_ids, states.hidden_states, strict=True)]
