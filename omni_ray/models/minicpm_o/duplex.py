"""A conversation in units of one second. In each, the model hears, and then listens or speaks."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from omni_ray.engines.sampling import Sampling, rng_at, sample, sample_index, softmax
from omni_ray.engines.torch.incremental import DecodeContext
from omni_ray.errors import ContextTooLong
from omni_ray.models.minicpm_o import MiniOptions
from omni_ray.models.minicpm_o.llm import Llm, Row
from omni_ray.models.minicpm_o.prompts import Prompts
from omni_ray.payload import Array, Payload
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Chunks

SYSTEM = "Streaming Omni Conversation."  # as in training
SLOTS = 20  # tokens of a unit, the last of which ends it
RECENT, REPETITION, RELUCTANCE = 512, 1.05, 1.1  # the last makes a turn's end less likely
TOP_K, TOP_P = 20, 0.8
LONGEST_CHARACTER = 4  # tokens


@dataclass(frozen=True)
class State:
    """What goes from one unit to the next, besides the cache. Each chunk has a copy."""

    reply: int = -1  # the number of the latest turn
    speaking: bool = False
    segment: int = -1  # the turn's latest unit that had text
    recent: tuple[int, ...] = ()  # drawn tokens
    unfinished: tuple[int, ...] = ()  # the first bytes of a character


@dataclass
class _Window:
    """The system turn and the latest units. Its older half goes when it is full."""

    system: list[Row]
    first: int
    units: deque[tuple[list[Row], Sequence[int]]] = field(default_factory=deque)

    def __post_init__(self) -> None:
        self.context = DecodeContext(list(self.system))

    def make_room(self, needed: int, size: int) -> Payload:
        """If it slid, the fields that tell a new replica where to start."""
        if (length := len(self.context) + needed) <= size:
            return Payload()
        while self.units and length > (size + len(self.system)) // 2:
            length -= sum(map(len, self.units.popleft()))
            self.first += 1
        # Reading it again costs more than shifting the keys, but a restart then gives the same.
        kept = [row for given, written in self.units for row in (*given, *written)]
        self.context = DecodeContext([*self.system, *kept])
        return Payload(consumed=self.first, earlier=[written for _, written in self.units])


class Duplex:
    def __init__(self, llm: Llm, prompts: Prompts, options: MiniOptions) -> None:
        self._stepper, self._prompts, self._options = llm.stepper, prompts, options
        self._size = min(options.duplex_context, llm.context)
        ids = self._ids = prompts.ids
        self._listen, self._pause, self._end = (
            ids[name] for name in ("<|listen|>", "<|chunk_eos|>", "<|turn_eos|>")
        )
        self._terminators = [self._listen, self._pause, ids["<|chunk_tts_eos|>"]]

    async def run(self, call: Call) -> Chunks:
        window = _Window(await self._system(call), call.consumed)
        state, known = State(), deque[Sequence[int]]()
        if call.emitted:
            state = State(**call.emitted[-1]["state"])
            known += [*call.emitted[0].get("earlier", ()), *(c["tokens"] for c in call.emitted)]
        else:
            await self._stepper.step(window.context, None)  # while the first second is spoken
        async for number, unit in numbered(call.inputs, call.consumed):
            given = self._given(unit)
            if known:
                window.units.append((given, known[0]))
                window.context.unread += [*given, *known.popleft()]
                continue
            slid = window.make_room(len(given) + SLOTS + 1, self._size)
            window.context.unread += given
            seed = int(rng_at(call.request.need("seed", int), "unit", number).integers(2**63))
            if state.speaking and unit.get("hush"):
                tokens, states = [self._end, self._listen], list[Array]()
                window.context.unread += tokens
            elif number < self._options.duplex_first_listens:
                tokens, states = [self._listen], []
                await self._stepper.step(window.context, None)
                window.context.unread += tokens
            else:
                tokens, states, state = await self._decide(window.context, state, seed)
            window.context.unread.append(self._ids["</unit>"])
            window.units.append((given, written := (*tokens, self._ids["</unit>"])))
            speech, state = self._speech(number, tokens, states, state)
            yield Payload(
                {**slid, **speech}, offset=number, unit=number, tokens=written, state=vars(state)
            )

    async def _system(self, call: Call) -> list[Row]:
        prompts, told = self._prompts, call.request.option("instructions", str, "")
        rows: list[Row] = [self._ids["<|im_start|>"], *prompts.plain(f"system\n{told or SYSTEM}\n")]
        if call.request.option("spoken", bool, False):
            rows += prompts.audio((await call.conditioning("rows"))["rows"])
        if len(rows) > self._size // 2:
            problem = f"the instructions and the voice are {len(rows)} tokens"
            raise ContextTooLong(f"{problem}; they may be {self._size // 2}", "instructions")
        return [*rows, self._ids["<|im_end|>"]]

    def _given(self, unit: Payload) -> list[Row]:
        seen = [row for frame in unit.get("seen", ()) for row in self._prompts.picture(frame)]
        typed = self._prompts.plain(unit["text"]) if "text" in unit else []
        return [self._ids["<unit>"], *seen, *unit.array("heard"), *typed]

    async def _decide(
        self, context: DecodeContext[Row], state: State, seed: int
    ) -> tuple[list[int], list[Array], State]:
        """The unit's tokens, and the state that feeding each gave, but for the terminator."""
        tokens, states, recent = list[int](), list[Array](), list(state.recent)

        def choose(logits: Array) -> int:
            if self._end in tokens:  # the next turn can begin in the next unit
                return max(self._terminators, key=logits.__getitem__)
            return self.draw(logits, recent, seed + len(tokens))

        while not tokens or tokens[-1] not in self._terminators:
            token, hidden = await self._stepper.step(context, choose, min(len(tokens), 1))
            states += hidden
            if len(tokens) == SLOTS - 1:
                token = self._pause
            recent += [token] * (token != self._pause)
            if token == self._listen and (state.speaking or tokens) and self._end not in tokens:
                token = self._ids["<|tts_bos|>"]
            tokens.append(token)
            context.unread.append(token)
        return tokens, states, replace(state, recent=tuple(recent[-RECENT:]))

    def draw(self, logits: Array, recent: Sequence[int], seed: int) -> int:
        """The end of a unit gets a first draw of its own, so that no filter changes its chance."""
        temperature = self._options.duplex_temperature
        first = (
            sample_index(softmax(logits), rng_at(seed, "pause", 0))
            if temperature
            else logits.argmax()
        )
        if first == self._pause:
            return self._pause
        logits = logits.copy()
        logits[self._prompts.unspoken] = logits[self._pause] = -np.inf
        logits[list(set(recent))] /= REPETITION
        logits[self._end] *= RELUCTANCE if logits[self._end] < 0 else 1 / RELUCTANCE
        return sample(logits, Sampling(1, seed, temperature, TOP_P, TOP_K), (), (), "thinker")

    def _speech(
        self, number: int, tokens: list[int], states: list[Array], state: State
    ) -> tuple[Payload, State]:
        """The first token only says that it speaks, so the talker does not get it."""
        if not state.speaking:
            if len(tokens) == 1:
                return Payload(text=""), state
            state = State(state.reply + 1, recent=state.recent)
        said, ends, decode = tokens[1:-1], self._end in tokens, self._prompts.tokenizer.decode
        unread = [*state.unfinished, *said]
        cuts = range(len(unread), max(len(unread) - LONGEST_CHARACTER, -1), -1)
        cut = next((n for n in cuts if not decode(unread[:n]).endswith("\ufffd")), len(unread))
        text = decode(unread[:cut])
        # Speech lags its text, so a unit with no text of its own goes on with the last that had.
        segment = number if text else state.segment
        fields = {"reply": state.reply, "segment": number if segment < 0 else segment, "ends": ends}
        speech = Payload(fields, text=text, said=said, states=np.array(states[1:]))
        return speech, replace(
            state, speaking=not ends, segment=segment, unfinished=tuple(unread[cut:])
        )
