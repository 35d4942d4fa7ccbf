"""One segment of speech: the order in which the LM reads text and writes codes."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from omni_ray.engines.torch.incremental import DecodeContext
from omni_ray.models.cosyvoice3.lm import CONTROL_CODES
from omni_ray.models.cosyvoice3.recipe import Lm

# Codes for each token of text, and a bound for scripts that take many tokens a letter.
FEWEST, MOST, LONGEST = 2, 20, 2000
Clauses = AsyncIterator[Sequence[int]]
# Gives the code that follows the context, from the speech codes and these control codes.
Draw = Callable[[DecodeContext[int], Sequence[int]], Awaitable[int]]


@dataclass(frozen=True)
class Opening:
    """The text and the codes of the voice's clip are empty when only its timbre is wanted."""

    instructions: Sequence[int]
    text: Sequence[int]
    codes: Sequence[int]


async def spoken(
    shape: Lm, opening: Opening, clauses: Clauses, live: bool, draw: Draw
) -> AsyncGenerator[int, None]:
    """The new codes. A `live` text is read in turns with them, so speech starts before it ends."""
    start, _, task, fill = range(shape.speech_token_size, shape.speech_token_size + 4)
    context = DecodeContext([~start, *opening.instructions])
    text, given, tokens, made = list(opening.text), list(opening.codes), 0, 0
    text_turn, speech_turn = shape.mix_ratio
    async for clause in clauses:
        text += clause
        tokens += len(clause)
        while live and len(text) >= text_turn and made < LONGEST:
            known, given = given[:speech_turn], given[speech_turn:]
            context.unread += [*text[:text_turn], *(~code for code in known)]
            del text[:text_turn]
            for _ in range(speech_turn - len(known)):
                if (code := await draw(context, [fill])) == fill:
                    break
                context.unread.append(~code)
                made += 1
                yield code
    context.unread += [*text, ~task, *(~code for code in given)]
    while made < min(MOST * tokens, LONGEST):
        controls = range(start, start + CONTROL_CODES) if made >= FEWEST * tokens else ()
        if (code := await draw(context, controls)) >= start:
            return
        context.unread.append(~code)
        made += 1
        yield code
