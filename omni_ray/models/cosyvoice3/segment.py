"""The token loop for one segment of speech: how text tokens and codes interleave."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from omni_ray.engines.torch.incremental import DecodeContext
from omni_ray.models.cosyvoice3.lm import CONTROL_CODES
from omni_ray.models.cosyvoice3.recipe import CosyLmShape

MIN_CODES_PER_TOKEN, MAX_CODES_PER_TOKEN = 2, 20
MAX_CODES = 2000  # for scripts that take many tokens a letter
Clauses = AsyncIterator[Sequence[int]]
# Samples the code that follows the context: a speech code, or one of these control codes.
NextCode = Callable[[DecodeContext[int], Sequence[int]], Awaitable[int]]


@dataclass(frozen=True)
class SegmentPrompt:
    """Begins each segment. The clip's `text` and `codes` are empty to clone only its timbre."""

    instructions: Sequence[int]
    text: Sequence[int]
    codes: Sequence[int]


async def generate_codes(
    shape: CosyLmShape, prompt: SegmentPrompt, clauses: Clauses, live: bool, next_code: NextCode
) -> AsyncGenerator[int, None]:
    """Yield the new codes. `live` text interleaves with them, so speech starts before it ends."""
    start, _, task, fill = range(shape.speech_token_size, shape.speech_token_size + 4)
    context = DecodeContext([~start, *prompt.instructions])
    text, clip_codes = list(prompt.text), list(prompt.codes)  # not yet in the context
    tokens = generated = 0
    text_run, code_run = shape.mix_ratio
    async for clause in clauses:
        text += clause
        tokens += len(clause)
        while live and len(text) >= text_run and generated < MAX_CODES:
            forced = clip_codes[:code_run]
            context.pending += [*text[:text_run], *(~code for code in forced)]
            del text[:text_run], clip_codes[:code_run]
            for _ in range(code_run - len(forced)):
                if (code := await next_code(context, [fill])) == fill:
                    break
                context.pending.append(~code)
                generated += 1
                yield code
    context.pending += [*text, ~task, *(~code for code in clip_codes)]
    while generated < min(MAX_CODES_PER_TOKEN * tokens, MAX_CODES):
        may_stop = generated >= MIN_CODES_PER_TOKEN * tokens
        code = await next_code(context, range(start, start + CONTROL_CODES) if may_stop else ())
        if code >= start:
            return
        context.pending.append(~code)
        generated += 1
        yield code
