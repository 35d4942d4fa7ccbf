"""The thinker's tokens and states in, codes out. It reads a group, speaks it, and reads on."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from torch.nn.functional import linear

from omni_ray.engines.torch.incremental import DecodeContext, IncrementalDecoder
from omni_ray.errors import BadPayload
from omni_ray.models.common.speech.code_sampler import CodeSampler
from omni_ray.models.common.speech.shapes import CODES_PER_SECOND, LOOKAHEAD
from omni_ray.models.minicpm_o import MiniOptions, speech_lm, weights
from omni_ray.models.minicpm_o.layout import Layout
from omni_ray.models.minicpm_o.speech_lm import Row, SpeechLm, Text
from omni_ray.payload import Array, Payload
from omni_ray.runtime.device import Placement
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.text.marks import spread, usual_duration
from omni_ray.weights.pickles import weight_norm

GROUP, LONGEST_GROUP = 10, 500  # tokens, and their codes
Inputs = AsyncIterator[tuple[int, Payload]]


@dataclass(frozen=True)
class _Group:
    rows: list[Row]
    ends: bool
    script: str = ""
    unit: Payload = field(default_factory=Payload)  # in a duplex conversation, which one it is


class MiniTalker:
    def __init__(self, layout: Layout, options: MiniOptions, runtime: Runtime) -> None:
        shape = self._shape = layout.config.tts_config
        self._temperature, self._stop = options.talker_temperature, shape.num_audio_tokens - 1
        place = Placement.of(runtime, options.engine.precision_on(runtime))
        model = weights.load(lambda: SpeechLm(shape), layout, place, "tts.")
        stored = model.head_code[0].parametrizations.weight
        head = partial(
            linear, weight=weight_norm(stored.original0, stored.original1).to(place.dtype)
        )
        compiles = options.engine.compiles_on(runtime)
        self._stepper = IncrementalDecoder[Row](
            model.model, head, model.embed, place, runtime, options.max_batch, compiles
        )
        self._stepper.warm_up(Text(0, np.zeros(shape.llm_dim, np.float32)))

    async def run(self, call: Call) -> Chunks:
        await call.conditioning()  # the voice reaches it through the thinker's states
        seed, duplex = call.request.need("seed", int), call.request["task"] == "duplex"
        # An utterance's first chunk has `consumed`, so these are all of one utterance.
        resumed, done = call.emitted, call.emitted[-1]["offset"] if call.emitted else -1
        offset, start = (resumed[0]["offset"], resumed[0]["start"]) if resumed else (0, 0)
        inputs, listener = numbered(call.inputs, call.consumed), PlaybackClock()
        async for number, first in inputs:
            draws, resumed = CodeSampler(self._stepper, seed, number, listener, resumed), ()
            groups = (self._units if duplex else self._tens)(_utterance(first, inputs))
            opening, codes = Payload(consumed=number, start=start), 0
            async with aclosing(self._say(groups, draws, start)) as chunks:
                async for chunk in chunks:
                    drawn = draws.since_last()
                    if offset > done:
                        yield Payload(chunk, **opening, offset=offset, drawn=drawn)
                    offset, opening, codes = offset + 1, Payload(), codes + len(chunk["codes"])
            start += codes + LOOKAHEAD  # the vocoder begins with so many of silence

    def check_health(self) -> None:
        self._stepper.check_health()

    async def _say(
        self, groups: AsyncIterator[_Group], draws: CodeSampler[Row], start: int
    ) -> Chunks:
        shape, context, before = self._shape, DecodeContext[Row](), list[Row]()
        codes, sent, words = list[int](), 0, list[object]()
        async for group in groups:
            most = CODES_PER_SECOND if group.unit else LONGEST_GROUP
            # A unit in mid-turn fills its second exactly.
            may_stop = not group.unit or group.ends or not before
            slides = shape.attention_type == "sliding_recompute" and not group.unit
            if slides or len(context) + len(group.rows) + most > shape.max_position_embeddings:
                context = DecodeContext(before)
            context.unread += group.rows
            began = (start + LOOKAHEAD + len(codes)) / CODES_PER_SECOND
            marks = spread(group.script, began, usual_duration(group.script, 1))
            words += [mark._asdict() for mark in marks]
            first = len(codes)
            while len(codes) - first < most:
                recent = codes[first:] if group.unit else codes
                rule = partial(self._rule, recent, may_stop, bool(codes) and not group.unit)
                if (code := await draws.next(context, rule)) == self._stop:
                    break
                codes.append(code)
                context.unread.append(code)
                if len(codes) - sent == CODES_PER_SECOND and not group.unit:
                    yield Payload(codes=np.array(codes[sent:], int), words=words, ends=False)
                    sent, words = len(codes), []
            if group.unit or group.ends:
                rest = np.array(codes[sent:], int)
                yield Payload(group.unit, codes=rest, words=words or None, ends=group.ends)
                sent = len(codes)
            before = [*group.rows, *codes[first:]]

    def _rule(
        self,
        recent: Sequence[int],
        may_stop: bool,
        trimmed: bool,
        logits: Array,
        random: np.random.Generator,
    ) -> int:
        if not may_stop:
            logits[self._stop] = -np.inf
        return speech_lm.draw(logits, recent, self._temperature, trimmed, random)

    async def _units(self, chunks: AsyncIterator[Payload]) -> AsyncIterator[_Group]:
        async for chunk in chunks:
            unit = Payload({name: chunk[name] for name in ("unit", "reply", "segment")})
            rows = [*_texts(chunk), Text(self._shape.audio_bos_token_id)]
            yield _Group(list(rows), chunk["ends"], unit=unit)

    async def _tens(self, chunks: AsyncIterator[Payload]) -> AsyncIterator[_Group]:
        """Ten tokens are a group once an eleventh shows that they are not the last."""
        begin, end = Text(self._shape.audio_bos_token_id), Text(self._shape.text_eos_token_id)
        rows, script = list[Text](), list[str]()
        async for chunk in chunks:
            speech = chunk.option("bulk", Payload, chunk)
            rows, script = [*rows, *_texts(speech)], [*script, *speech["script"]]
            while len(rows) > GROUP:
                yield _Group([*rows[:GROUP], begin], False, "".join(script[:GROUP]))
                del rows[:GROUP], script[:GROUP]
        if rows:
            yield _Group([*rows, end, begin], True, "".join(script))


async def _utterance(chunk: Payload, inputs: Inputs) -> AsyncIterator[Payload]:
    yield chunk
    while not chunk.need("ends", bool):
        if (following := await anext(inputs, None)) is None:
            if "unit" in chunk:  # a conversation can end at any time
                return
            raise BadPayload("the thinker's stream ended in mid-utterance")
        yield (chunk := following[1])


def _texts(speech: Payload) -> list[Text]:
    return [Text(*pair) for pair in zip(speech["said"], speech.array("states"), strict=True)]
