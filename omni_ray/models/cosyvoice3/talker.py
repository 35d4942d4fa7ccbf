"""The talker stage: text to codes, in segments that each start again from the voice's clip."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.torch.incremental import DecodeContext, IncrementalDecoder
from omni_ray.messages import Stream, TalkerOptions, TextInput
from omni_ray.models.common.speech.code_sampler import CodeSampler
from omni_ray.models.common.speech.shapes import CODES_PER_SECOND, LOOKAHEAD
from omni_ray.models.cosyvoice3 import TEXT_MODEL, CosyOptions, lm
from omni_ray.models.cosyvoice3.messages import CosyCodes, CosyTalkerResume, CosyTalkerVoice
from omni_ray.models.cosyvoice3.recipe import CosyRecipe
from omni_ray.models.cosyvoice3.segment import Clauses, SegmentPrompt, generate_codes
from omni_ray.models.cosyvoice3.tags import TAGS, split_at_tags
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Talker
from omni_ray.text.clauses import WIDE_PAUSES, WIDE_STOPS
from omni_ray.text.reading import Clause, read_in_passages
from omni_ray.text.spoken import AUTO, warm_up
from omni_ray.text.words import Reading
from omni_ray.weights.pickles import fold_weight_norms, load_tensors, read_pickle

ROLE = "You are a helpful assistant."  # as in training
SEGMENT = 200  # letters; the flow's cost grows with the square of a segment's length
RAMP = (10, 60)  # letters of the first segments, when live text would otherwise wait
LONGEST_WAIT = 10  # text tokens
PAUSES = frozenset({1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323})  # silence and breath
LONGEST_PAUSE = 5  # codes


class CosyTalker(Talker[TextInput]):
    input_type = TextInput

    def __init__(
        self, checkpoint: Checkpoint, recipe: CosyRecipe, options: CosyOptions, runtime: Runtime
    ) -> None:
        self._recipe, self._whole = recipe, options.handoff == "whole"
        self._tokenizer, self._end_of_instructions = lm.read_tokenizer(checkpoint)
        self._tag_ids = {tag: number for number, tag in self._tokenizer.controls.items()}
        device = Placement.of(runtime, options.precision or ("bfloat16" if runtime.gpus else ""))
        config = checkpoint.json(f"{TEXT_MODEL}/config.json")
        tensors = fold_weight_norms(read_pickle(checkpoint.path(options.llm_file)))
        build = partial(lm.CosySpeechLm, config, recipe.llm)
        model = load_tensors(build, tensors, options.llm_file, device, ("lm_head.weight",))
        compiles = bool(runtime.gpus) if options.compile is None else options.compile
        self._decoder = IncrementalDecoder[int](
            model.body, model.llm_decoder, model.embed, device, runtime, options.max_batch, compiles
        )
        self._decoder.warm_up(0)
        warm_up(AUTO)

    async def talk(
        self, call: Call, options: TalkerOptions, inputs: AsyncIterator[TextInput]
    ) -> Stream[CosyCodes]:
        clip_codes = (await call.voice(CosyTalkerVoice)).prompt
        prompt, playback = self._prompt(options, clip_codes), PlaybackClock()
        live = options.live and not self._whole
        # Live text first has to catch up with the clip's codes. If that takes long, start small.
        text_run, code_run = self._recipe.llm.mix_ratio
        wait = len(prompt.codes) * text_run / code_run - len(prompt.text)
        sizes = (*RAMP, SEGMENT) if live and wait > LONGEST_WAIT else (SEGMENT,)
        # A segment's first chunk has `consumed`, so these are all of one segment.
        resumed = call.resume_states(CosyTalkerResume)
        offset = CosyCodes.of(call.emitted[0]).offset if resumed else 0
        source = read_in_passages(inputs, await Reading.of(options, model_tags=TAGS), sizes)
        async for segment, (pause, clauses) in numbered(self._segments(source), 0):
            if resumed and segment < resumed[0].segment:
                continue
            sampler = CodeSampler(self._decoder, call.seed, segment, playback, resumed)
            next_code = partial(self._next_code, sampler)
            codes = generate_codes(self._recipe.llm, prompt, clauses, live, next_code)
            consumed: int | None = 0
            silence = round(pause * CODES_PER_SECOND)
            async with aclosing(codes), aclosing(self._chunks(codes, len(clip_codes))) as chunks:
                async for chunk in chunks:
                    resume = CosyTalkerResume(segment=segment, drawn=sampler.since_last())
                    if silence:
                        chunk, silence = replace(chunk, silence=silence), 0
                    if offset > call.last_offset:
                        yield replace(chunk, offset=offset, consumed=consumed, resume=resume)
                    offset, consumed = offset + 1, None
            resumed = []

    def check_health(self) -> None:
        self._decoder.check_health()

    def _prompt(self, options: TalkerOptions, clip_codes: Array) -> SegmentPrompt:
        role = self._tokenizer.plain(f"{ROLE} {options.instructions}".strip())
        instructions = [*role, self._end_of_instructions]
        if options.instructions or not options.ref_text:  # the clip's manner would outweigh them
            return SegmentPrompt(instructions, (), ())
        text = self._tokenizer.plain(options.ref_text)
        return SegmentPrompt(instructions, text, clip_codes.tolist())

    async def _segments(
        self, source: AsyncIterator[tuple[Clause, bool]]
    ) -> AsyncIterator[tuple[float, Clauses]]:
        """Group clauses into segments of tokens, each with the seconds of silence before it.

        Clauses that a consumer leaves are skipped.
        """
        after_pause: tuple[Clause, bool] | None = None  # it ended a segment, and begins the next

        async def clauses(latest: Clause, full: bool) -> Clauses:
            nonlocal after_pause
            if latest.words:
                yield self._tokens(latest.text)
            while not full and (following := await anext(source, None)):
                if following[0].added_pause:
                    after_pause = following
                    return
                gap = "" if latest.text[-1:] in WIDE_STOPS + WIDE_PAUSES else " "
                latest, full = following
                yield self._tokens(gap + latest.text)

        while first := after_pause or await anext(source, None):
            after_pause = None
            yield first[0].added_pause, (segment := clauses(*first))
            async for _ in segment:
                pass

    def _tokens(self, text: str) -> list[int]:
        tokens: list[int] = []
        for part in split_at_tags(text):
            tokens += [self._tag_ids[part]] if part in TAGS else self._tokenizer.plain(part)
        return tokens

    async def _chunks(self, sampled: AsyncIterator[int], prompt_codes: int) -> Stream[CosyCodes]:
        """Cut long pauses, and send a chunk for each of the vocoder's hops, or one for all."""
        hops, codes = self._recipe.hops(prompt_codes), list[int]()
        hop, sent, pause = next(hops), 0, 0
        async for code in sampled:
            pause = pause + 1 if code in PAUSES else 0
            if pause <= LONGEST_PAUSE:
                codes.append(code)
            if len(codes) == hop + LOOKAHEAD and not self._whole:
                yield CosyCodes(codes=np.array(codes[sent:], int))
                sent, hop = len(codes), next(hops)
        yield CosyCodes(codes=np.array(codes[sent:], int), ends=True, whole=self._whole)

    async def _next_code(
        self, sampler: CodeSampler[int], context: DecodeContext[int], controls: Sequence[int]
    ) -> int:
        shape = self._recipe.llm
        banned = np.ones(lm.CONTROL_CODES, bool)
        banned[np.array(controls, int) - shape.speech_token_size] = False
        codes = shape.speech_token_size + np.flatnonzero(banned)
        return await sampler.sample(
            context, partial(lm.code_choice, sampler.codes, codes, shape.sampling)
        )
