"""The scheduling policy of a token loop: who goes first, and with whom.

Costs are rough, and only ever compared. Their unit is one token at the start of a prompt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from omni_ray.engines.request import Request
from omni_ray.runtime.priority import Priority
from omni_ray.runtime.time_share import Rank

# A request is long while its prefill costs more, or once its reply has more tokens.
LONG_PREFILL, LONG_REPLY = 256, 32
LIVE_ALLOWANCE = 4  # times those, since a call has instructions and tools
# A long prompt is overtaken by shorter ones that come up to this much later for each unit of cost.
SECONDS_PER_COST = 0.005
# Others may add a decode step's own cost to it, once for each so many tokens of its newest reply.
# So short replies are quick, and long ones fill the batch.
SLOWDOWN_TOKENS = 12
OVERDUE_SECONDS = 30  # see `Policy.claims`
# The ranks between short live work and bulk work. OVERDUE is only ever a claim to memory.
SHORT, LONG_LIVE, OVERDUE, LONG = (Rank(Priority.INTERACTIVE, level) for level in range(4))
KV_READ_TOKENS = 256  # reading the KV cache of so many tokens costs one unit
CPU_STEP_COST, GPU_STEP_COST = 4, 2048  # reading the weights, however small the batch


class Claim(NamedTuple):
    """A request's claim to memory. Lower ones are stronger."""

    rank: Rank
    arrived: float


@dataclass(frozen=True)
class Policy:
    max_batch: int
    prefill_tokens: int
    on_gpu: bool = False
    # False for a model such as Whisper, whose requests are short, and are prefilled whole and once.
    resumable: bool = True

    def rank(self, request: Request) -> Rank:
        """Long requests give way to short ones, so a live caller's long prompt stalls nobody."""
        if request.priority is Priority.BULK or not self._is_long(request):
            return Rank(request.priority)
        return LONG_LIVE if request.priority is Priority.LIVE else LONG

    def claims(self, requests: Sequence[Request], now: float) -> dict[Request, Claim]:
        """Each one's claim to memory. `requests` are in the order of their arrival.

        Each priority's oldest gains a stronger claim once it is overdue, so that none starves.
        Only the oldest of all keeps its memory from short requests and long live ones.
        """
        claims = {request: Claim(self.rank(request), request.arrived) for request in requests}
        for oldest in {request.priority: request for request in reversed(requests)}.values():
            if now - oldest.arrived > OVERDUE_SECONDS:
                rank = SHORT if oldest is requests[0] else OVERDUE
                claims[oldest] = min(claims[oldest], Claim(rank, oldest.arrived))
        return claims

    def victims(self, request: Request, requests: Sequence[Request], now: float) -> list[Request]:
        """Those that a request may preempt in order to start, with the weakest claim last."""
        claims = self.claims(requests, now)
        running = sorted((it for it in requests if it.running), key=claims.__getitem__)
        weaker = [it for it in running if claims[it].rank > claims[request].rank]
        # Behind a full batch of its peers, it would gain little by starting now.
        has_place = len(running) - len(weaker) < self.max_batch
        return weaker if self.resumable and has_place else []

    def next_prefill(self, prompts: Sequence[Request]) -> Request:
        """The one with the least left to do, unless another has waited long."""
        return min(prompts, key=lambda it: it.arrived + self._prefill_cost(it) * SECONDS_PER_COST)

    def chunk_size(self, request: Request) -> int:
        """Chunks shrink as attention grows, so that each holds up the others for about as long."""
        if not self.resumable:
            return self.prefill_tokens
        return max(round(self.prefill_tokens / self._token_cost(request.prefilled)), 3)

    def decode_batch(self, rank: Rank, decoding: Sequence[Request]) -> list[Request]:
        """The requests of this rank, and as many others as would not slow them much."""
        waiting = sorted(decoding, key=lambda it: (self.rank(it), it.stepped))
        batch = [request for request in waiting if self.rank(request) == rank][: self.max_batch]
        newest = min(len(request.output) for request in batch)
        cost = (GPU_STEP_COST if self.on_gpu else CPU_STEP_COST) + sum(map(_decode_cost, batch))
        spare = cost * newest / SLOWDOWN_TOKENS
        for request in waiting:
            fits = len(batch) < self.max_batch and _decode_cost(request) <= spare
            if fits and self.rank(request) != rank:
                batch.append(request)
                spare -= _decode_cost(request)
        return batch

    def _is_long(self, request: Request) -> bool:
        allowance = LIVE_ALLOWANCE if request.priority is Priority.LIVE else 1
        # A GPU prefills a whole chunk in the time of a few decode steps.
        most = max(LONG_PREFILL, self.prefill_tokens)
        has_long_prefill = not request.decoding and self._prefill_cost(request) > most * allowance
        return self.resumable and (has_long_prefill or len(request.output) > LONG_REPLY * allowance)

    def _prefill_cost(self, request: Request) -> float:
        done = max(request.prefilled, request.cached)
        return (request.length - done) * self._token_cost((done + request.length) / 2)

    def _token_cost(self, position: float) -> float:
        """It doubles by position 2,048 on a CPU. A GPU has larger chunks, and faster attention."""
        return 1 + position / (16 * self.prefill_tokens)


def _decode_cost(request: Request) -> float:
    return 1 + request.length / KV_READ_TOKENS
