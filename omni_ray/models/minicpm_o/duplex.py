"""Full-duplex decoding: for each one-second unit of input, the thinker listens or speaks."""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

import numpy as np

from omni_ray.engines.sampling import Bias, Draw, MultiDraw, Scale, key_at, rng_at
from omni_ray.engines.torch.incremental import DecodeContext
from omni_ray.engines.torch.kv_pool import PagedCache
from omni_ray.errors import ContextTooLong
from omni_ray.messages import Chunk, DuplexOptions, DuplexText, Embeddings, Stream
from omni_ray.models.minicpm_o import MiniOptions
from omni_ray.models.minicpm_o.llm import MiniLlm, ThinkerRow
from omni_ray.models.minicpm_o.messages import DuplexResume, EncodedUnit, SpokenUnit, TurnState
from omni_ray.models.minicpm_o.prompts import MiniPrompts
from omni_ray.payload import Array
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call

SYSTEM = "Streaming Omni Conversation."  # as in training
SLOTS = 20  # the most tokens that a unit generates; the last must end it
RECENT, REPETITION, RELUCTANCE = 512, 1.05, 1.1  # the last makes a turn's end less likely
TOP_K, TOP_P = 20, 0.8
FORCING_BIAS = 1000  # more than any two logits differ
LONGEST_CHARACTER = 4  # tokens


class _ContextWindow:
    """The system message and the latest units. When it is full, its older half is evicted."""

    def __init__(self, system: list[ThinkerRow], first_unit: int) -> None:
        self.system, self.first_unit = system, first_unit
        self.units = deque[tuple[list[ThinkerRow], Sequence[int]]]()  # each one's input and output
        self.context = DecodeContext(list(system))

    def make_room(self, needed: int, size: int) -> bool:
        """Slide if `needed` more tokens would not fit, and return whether it slid."""
        if (length := len(self.context) + needed) <= size:
            return False
        while self.units and length > (size + len(self.system)) // 2:
            length -= sum(map(len, self.units.popleft()))
            self.first_unit += 1
        # A new prefill costs more than shifting the KV cache, but a restart then gives the same.
        kept = [row for rows, output in self.units for row in (*rows, *output)]
        cache = PagedCache(seniority=self.context.cache.seniority)  # it keeps its place in the pool
        self.context = DecodeContext([*self.system, *kept], cache)
        return True


class DuplexDecoder:
    def __init__(self, llm: MiniLlm, prompts: MiniPrompts, options: MiniOptions) -> None:
        self._decoder, self._prompts, self._options = llm.decoder, prompts, options
        self._size = min(options.duplex_context, llm.context)
        ids = self._ids = prompts.ids
        self._listen, self._chunk_eos = ids["<|listen|>"], ids["<|chunk_eos|>"]
        self._turn_eos = ids["<|turn_eos|>"]
        self._terminators = [self._listen, self._chunk_eos, ids["<|chunk_tts_eos|>"]]
        favoured = Bias(self._terminators, FORCING_BIAS)
        self._best_terminator = MultiDraw([Draw(0, temperature=0, biases=[favoured])])

    async def converse(
        self, call: Call, options: DuplexOptions, units: AsyncIterator[Chunk]
    ) -> Stream[DuplexText]:
        window = _ContextWindow(await self._system(call, options), call.consumed)
        state, replayed = TurnState(), deque[Sequence[int]]()
        if resumed := call.resume_states(DuplexResume):
            state = resumed[-1].state
            replayed += [*resumed[0].kept_outputs, *(DuplexText.of(c).tokens for c in call.emitted)]
        else:
            await self._decoder.step(window.context, None)  # prefill during the first second
        async for number, chunk in numbered(units, call.consumed):
            unit = EncodedUnit.of(chunk)
            rows = self._input_rows(unit)
            if replayed:
                window.units.append((rows, replayed[0]))
                window.context.pending += [*rows, *replayed.popleft()]
                continue
            slid = window.make_room(len(rows) + SLOTS + 1, self._size)
            kept_outputs = [output for _, output in window.units] if slid else []
            window.context.pending += rows
            if state.speaking and unit.hush:
                tokens, hidden = [self._turn_eos, self._listen], list[Array]()
                window.context.pending += tokens
            elif number < self._options.duplex_first_listens:
                tokens, hidden = [self._listen], []
                await self._decoder.step(window.context, None)
                window.context.pending += tokens
            else:
                seed = int(rng_at(call.seed, "unit", number).integers(2**63))
                tokens, hidden, state = await self._generate(window.context, state, seed)
            window.context.pending.append(self._ids["</unit>"])
            output = [*tokens, self._ids["</unit>"]]
            window.units.append((rows, output))
            answer, state = self._answer(number, tokens, hidden, state)
            resume = DuplexResume(state=state, kept_outputs=kept_outputs)
            consumed = window.first_unit if slid else None
            answer = replace(answer, prompt_tokens=len(rows if number else window.system + rows))
            yield replace(answer, offset=number, tokens=output, consumed=consumed, resume=resume)

    async def _system(self, call: Call, options: DuplexOptions) -> list[ThinkerRow]:
        text = self._prompts.plain(f"system\n{options.instructions or SYSTEM}\n")
        rows: list[ThinkerRow] = [self._ids["<|im_start|>"], *text]
        if options.spoken:
            rows += self._prompts.audio((await call.voice(Embeddings)).rows)
        if len(rows) > self._size // 2:
            problem = f"the instructions and the voice are {len(rows)} tokens"
            raise ContextTooLong(f"{problem}; they may be {self._size // 2}", "instructions")
        return [*rows, self._ids["<|im_end|>"]]

    def _input_rows(self, unit: EncodedUnit) -> list[ThinkerRow]:
        frames = () if unit.image_rows is None else unit.image_rows
        images = [row for frame in frames for row in self._prompts.picture(frame)]
        typed = self._prompts.plain(unit.text) if unit.text else []
        return [self._ids["<unit>"], *images, *unit.audio_rows, *typed]

    async def _generate(
        self, context: DecodeContext[ThinkerRow], state: TurnState, seed: int
    ) -> tuple[list[int], list[Array], TurnState]:
        """Sample a unit's tokens. Each has a hidden state, except for the terminator."""
        tokens, hidden, recent = list[int](), list[Array](), list(state.recent)
        while not tokens or tokens[-1] not in self._terminators:
            if self._turn_eos in tokens:  # the next turn can begin in the next unit
                choice = self._best_terminator
            else:
                choice = self.token_choice(recent, seed + len(tokens))
            token, states = await self._decoder.step(context, choice, 1 if tokens else 0)
            hidden += states
            if len(tokens) == SLOTS - 1:
                token = self._chunk_eos
            if token != self._chunk_eos:
                recent.append(token)
            in_turn = (state.speaking or tokens) and self._turn_eos not in tokens
            if token == self._listen and in_turn:  # it may listen only once its turn has ended
                token = self._ids["<|tts_bos|>"]
            tokens.append(token)
            context.pending.append(token)
        return tokens, hidden, replace(state, recent=recent[-RECENT:])

    def token_choice(self, recent: Sequence[int], seed: int) -> MultiDraw:
        """Sample a token. The unit's end is tried first, so that no filter changes its chance."""
        temperature = self._options.duplex_temperature
        unfiltered = Draw(key_at(seed, "pause", 0), 1 if temperature else 0)
        others = [*set(recent) - {self._turn_eos}]
        above = np.full(
            len(others) + 1, 1 / REPETITION
        )  # as in the makers' code, whatever its sign
        above[-1] = 1 / REPETITION if self._turn_eos in recent else 1
        below = above.copy()
        above[-1] /= RELUCTANCE
        below[-1] *= RELUCTANCE
        filtered = Draw(
            key_at(seed, "thinker", 0),
            temperature,
            TOP_K,
            TOP_P,
            scale=Scale([*others, self._turn_eos], above, below),
            biases=[Bias(self._prompts.unspoken), Bias([self._chunk_eos])],
        )
        return MultiDraw(
            [unfiltered, filtered], lambda ts: ts[0 if ts[0] == self._chunk_eos else 1]
        )

    def _answer(
        self, unit: int, tokens: list[int], hidden: list[Array], state: TurnState
    ) -> tuple[DuplexText, TurnState]:
        """A unit's chunk, and the state after it."""
        if not state.speaking:
            if len(tokens) == 1:
                return DuplexText(unit=unit, text=""), state
            state = TurnState(reply=state.reply + 1, recent=state.recent)
        spoken, ends = tokens[1:-1], self._turn_eos in tokens  # the first only says that it speaks
        text, unfinished = self._whole_characters([*state.unfinished, *spoken])
        # Speech lags its text, so a unit with no text of its own goes on with the last that had.
        segment = unit if text else state.segment
        answer = SpokenUnit(
            unit=unit,
            reply=state.reply,
            segment=unit if segment < 0 else segment,
            ends=ends,
            text=text,
            token_ids=spoken,
            hidden_states=np.array(hidden[1:]),
        )
        return answer, replace(state, speaking=not ends, segment=segment, unfinished=unfinished)

    def _whole_characters(self, tokens: list[int]) -> tuple[str, list[int]]:
        """Decode up to the last whole character. Also returns the tokens after it."""
        decode = self._prompts.tokenizer.decode
        cuts = range(len(tokens), max(len(tokens) - LONGEST_CHARACTER, -1), -1)
        cut = next((n for n in cuts if not decode(tokens[:n]).endswith("\ufffd")), len(tokens))
        return decode(tokens[:cut]), tokens[cut:]
