"""One row of the table: the sides take turns, and their results must agree."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from suite.limits import Gauge, Limits

EXACT = 1e-3  # The tolerance of a side that computes in f32.
SETTLE_SECONDS = 0.05  # The last side's threads spin for a while.
HEADING = (
    "| Workload | weft | Best peer | Ratio (range) | Share of the limit | Other sides |\n"
    "|---|---|---|---|---|---|"
)


@dataclass
class Side:
    name: str
    run: Callable[[], Sequence[torch.Tensor]]
    prepare: Callable[[], object] = lambda: None  # Before each run, and not timed.
    tolerance: float = EXACT  # Of the root mean square of its difference from weft, relative.
    is_peer: bool = True
    seconds: list[float] = field(default_factory=list)

    def take_turn(self) -> Sequence[torch.Tensor]:
        self.prepare()
        time.sleep(SETTLE_SECONDS)
        begin = time.perf_counter()
        results = self.run()
        self.seconds.append(time.perf_counter() - begin)
        return results


@dataclass
class Contest:
    title: str
    sides: list[Side]  # weft is the first.
    flops: float = 0
    streamed_bytes: float = 0  # The least that weft must read from memory.
    tokens: int = 0  # If given, rates are shown instead of times.
    is_slow: bool = False
    limits: list[Limits] = field(default_factory=list)  # One for each round.

    def check(self) -> None:
        """Also the turn in which everything is compiled."""
        ours = [result.clone() for result in self.sides[0].take_turn()]
        for side in self.sides[1:]:
            for own, theirs in zip(ours, side.take_turn(), strict=True):
                difference = own - theirs.reshape(own.shape)
                error = float(difference.norm() / own.norm())
                if side.tolerance > EXACT:
                    # Coarse rounding sends a few tokens to other experts, so the median one counts.
                    error = float((difference.norm(dim=-1) / own.norm(dim=-1)).median())
                if not error <= side.tolerance:
                    raise SystemExit(f"{self.title}: {side.name} differs from weft by {error:.1e}")

    def play(self, rounds: int, gauge: Gauge) -> None:
        self.check()
        for side in self.sides:
            side.seconds.clear()
        for index in range(min(rounds, 2) if self.is_slow else rounds):
            for side in self.sides[:: -1 if index % 2 else 1]:
                side.take_turn()
                if side is self.sides[0]:
                    self.limits.append(gauge.sample())

    def figure(self, side: Side) -> str:
        seconds = statistics.median(side.seconds)
        if not self.tokens:
            return f"{1e3 * seconds:,.0f} ms"
        rate = self.tokens / seconds
        return f"{rate:,.{int(rate < 200)}f}/s"

    def share(self) -> str:
        seconds = statistics.median(self.sides[0].seconds)
        limit = Limits(*map(statistics.median, zip(*self.limits, strict=True)))
        arithmetic = self.flops / seconds / limit.flops_per_second
        memory = self.streamed_bytes / seconds / limit.bytes_per_second
        if arithmetic > memory:
            return f"{arithmetic:.0%} of {limit.flops_per_second / 1e9:.0f} GFLOP/s"
        return f"{memory:.0%} of {limit.bytes_per_second / 1e9:.0f} GB/s"

    def row(self) -> str:
        ours, *others = self.sides
        others.sort(key=lambda side: (not side.is_peer, statistics.median(side.seconds)))
        best = ratio = ""
        if others and others[0].is_peer:
            peer = others.pop(0)
            ratios = [a / b for a, b in zip(peer.seconds, ours.seconds, strict=True)]
            best = f"{self.figure(peer)}, {peer.name}"
            ratio = f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
        rest = "; ".join(f"{side.name} {self.figure(side)}" for side in others)
        cells = self.title, self.figure(ours), best, ratio, self.share(), rest
        return f"| {' | '.join(cells)} |"
