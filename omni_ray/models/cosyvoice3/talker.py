"""Text in, codes out, in segments that each start again from the voice's clip."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from functools import partial

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.torch.incremental import DecodeContext, IncrementalDecoder
from omni_ray.models.common.speech.code_sampler import CodeSampler
from omni_ray.models.common.speech.shapes import LOOKAHEAD
from omni_ray.models.cosyvoice3 import TEXT_MODEL, CosyOptions, lm
from omni_ray.models.cosyvoice3.recipe import Recipe
from omni_ray.models.cosyvoice3.segment import Clauses, Opening, spoken
from omni_ray.payload import Array, Payload
from omni_ray.runtime.device import Placement
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.text.clauses import WIDE_PAUSES, WIDE_STOPS, in_passages, readable
from omni_ray.weights.pickles import fold_weight_norms, load_tensors, read_pickle

ROLE = "You are a helpful assistant."  # as in training
SEGMENT = 200  # letters; the flow's cost grows with the square of a segment's length
RAMP, LONGEST_WAIT = (10, 60), 10  # letters; tokens
PAUSES = frozenset({1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323})  # silence and breath
LONGEST_PAUSE = 5


class CosyTalker:
    def __init__(
        self, checkpoint: Checkpoint, recipe: Recipe, options: CosyOptions, runtime: Runtime
    ) -> None:
        self._recipe, self._whole = recipe, options.handoff == "whole"
        self._tokenizer, self._end_of_instructions = lm.read_tokenizer(checkpoint)
        place = Placement.of(runtime, options.precision or ("bfloat16" if runtime.gpus else ""))
        config = checkpoint.json(f"{TEXT_MODEL}/config.json")
        tensors = fold_weight_norms(read_pickle(checkpoint.path("llm.pt")))
        model = load_tensors(
            lambda: lm.SpeechLm(config, recipe.llm), tensors, "llm.pt", place, ("lm_head.weight",)
        )
        compiles = bool(runtime.gpus) if options.compile is None else options.compile
        self._stepper = IncrementalDecoder[int](
            model.body, model.llm_decoder, model.embed, place, runtime, options.max_batch, compiles
        )
        self._stepper.warm_up(0)

    async def run(self, call: Call) -> Chunks:
        request, prompt = call.request, (await call.conditioning("prompt")).array("prompt")
        opening, listener = self._opening(request, prompt), PlaybackClock()
        live = request.option("live", bool, False) and not self._whole
        # Live text first has to match the clip's codes. If that is long to wait, start small.
        text_turn, speech_turn = self._recipe.llm.mix_ratio
        wait = len(opening.codes) * text_turn / speech_turn - len(opening.text)
        sizes = (*RAMP, SEGMENT) if live and wait > LONGEST_WAIT else (SEGMENT,)
        # A segment's first chunk has `consumed`, so these are all of one segment.
        latest = call.emitted[-1] if call.emitted else Payload(offset=-1, segment=-1, closes=True)
        offset, number = call.emitted[0]["offset"] if call.emitted else 0, -1
        async for clauses in self._segments(in_passages(call.inputs, sizes)):
            if (number := number + 1) < latest["segment"]:
                continue
            resumed = call.emitted if number == latest["segment"] else ()
            draws = CodeSampler(self._stepper, request.need("seed", int), number, listener, resumed)
            codes = spoken(self._recipe.llm, opening, clauses, live, partial(self._draw, draws))
            consumed: int | None = 0
            async with aclosing(codes), aclosing(self._chunks(codes, len(prompt))) as chunks:
                async for chunk in chunks:
                    drawn = draws.since_last()
                    if offset > latest["offset"]:
                        yield Payload(
                            chunk, offset=offset, segment=number, drawn=drawn, consumed=consumed
                        )
                    offset, consumed = offset + 1, None

    def check_health(self) -> None:
        self._stepper.check_health()

    def _opening(self, request: Payload, prompt: Array) -> Opening:
        told, said = (request.option(name, str, "") for name in ("instructions", "ref_text"))
        role = self._tokenizer.plain(f"{ROLE} {told}".strip())
        if told or not said:  # the clip's own manner would outweigh any instructions
            return Opening([*role, self._end_of_instructions], (), ())
        text = self._tokenizer.plain(said)
        return Opening([*role, self._end_of_instructions], text, prompt.tolist())

    async def _segments(self, source: AsyncIterator[tuple[str, bool]]) -> AsyncIterator[Clauses]:
        """Each begins once it has something to say. What its reader leaves is skipped."""

        async def clauses(latest: str, full: bool) -> Clauses:
            yield self._tokenizer.plain(latest)
            while not full and (following := await anext(source, None)):
                clause, full = following
                if text := readable(clause):
                    gap, latest = "" if latest[-1] in WIDE_STOPS + WIDE_PAUSES else " ", text
                    yield self._tokenizer.plain(gap + text)

        async for clause, full in source:
            if text := readable(clause):
                yield (segment := clauses(text, full))
                async for _ in segment:
                    pass

    async def _chunks(self, drawn: AsyncIterator[int], prompt: int) -> Chunks:
        """One for each of the vocoder's hops, or one for all."""
        hops, codes, sent, pause = self._recipe.hops(prompt), list[int](), 0, 0
        hop = next(hops)
        async for code in drawn:
            if (pause := pause + 1 if code in PAUSES else 0) <= LONGEST_PAUSE:
                codes.append(code)
            if len(codes) == hop + LOOKAHEAD and not self._whole:
                yield Payload(codes=np.array(codes[sent:], int), closes=False)
                sent, hop = len(codes), next(hops)
        yield Payload(codes=np.array(codes[sent:], int), closes=True, whole=self._whole)

    async def _draw(
        self, draws: CodeSampler[int], context: DecodeContext[int], controls: Sequence[int]
    ) -> int:
        shape = self._recipe.llm

        def rule(logits: Array, random: np.random.Generator) -> int:
            allowed = np.arange(len(logits)) < shape.speech_token_size
            allowed[list(controls)] = True
            return lm.draw(np.where(allowed, logits, -np.inf), draws.codes, shape.sampling, random)

        return await draws.next(context, rule)
