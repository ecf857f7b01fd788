"""One row of the GPU timings: the sides take turns, and their results must agree."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch_weft import Tensors

FLOPS, BYTES = "TFLOP/s", "TB/s"
WARM_UPS = 3  # weft launches directly, then captures, and only then just replays.
BF16_TOLERANCE = 2e-2

# Does the work, and gives the results of its last repeat. It need not wait for the card.
Run = Callable[[], Tensors]


@dataclass
class Contest:
    ours: Mapping[str, Run]  # The first is weft as it comes.
    peers: Mapping[str, Callable[[], Run]]  # Making one fails if the card or the shape lacks it.
    work: float  # Of one repeat.
    unit: str
    repeats: int = 1
    tolerance: float = BF16_TOLERANCE  # Of the root mean square of a difference, relative.
    digest: Callable[[Tensors], Tensors] = lambda results: results  # What of them is compared.


@dataclass
class Outcome:
    work: float
    unit: str
    ours: dict[str, float] = field(default_factory=dict)  # Seconds for one repeat.
    peers: dict[str, float] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)  # Peers, with the reason.
    error: float = 0
    agrees: bool = False


def wait() -> None:
    if torch.get_default_device().type == "cuda":
        torch.cuda.synchronize()


def seconds(action: Callable[[], object]) -> float:
    wait()
    start = time.perf_counter()
    action()
    wait()
    return time.perf_counter() - start


def graphed(run: Run) -> Run:
    """A peer without its launch cost."""
    if torch.get_default_device().type != "cuda":
        raise RuntimeError("CUDA graphs need a card")
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run()

    def replay() -> Tensors:
        graph.replay()
        return results

    return replay


def worst_error(got: Sequence[Tensors], expected: Tensors) -> float:
    errors = [
        (side[name].float() - tensor.float()).norm() / tensor.float().norm()
        for side in got
        for name, tensor in expected.items()
    ]
    return float(torch.stack(errors).max())  # Unlike Python's max, this keeps a NaN.


def ready_peers(contest: Contest, outcome: Outcome) -> dict[str, Run]:
    ready = {}
    for name, make in contest.peers.items():
        try:
            run = make()
            run()
            ready[name] = run
        except RuntimeError as error:
            outcome.unavailable[name] = str(error).strip().partition("\n")[0]
    if not ready:
        raise RuntimeError(f"no peer runs: {outcome.unavailable}")
    return ready


def play(contest: Contest, rounds: int) -> Outcome:
    outcome = Outcome(contest.work, contest.unit)
    peers = ready_peers(contest, outcome)
    sides = {**contest.ours, **peers}
    times = [{name: seconds(run) for name, run in sides.items()} for _ in range(WARM_UPS + rounds)]
    for name in sides:
        median = statistics.median(turn[name] for turn in times[WARM_UPS:])
        (outcome.peers if name in peers else outcome.ours)[name] = median / contest.repeats
    first, *others = (contest.digest(run()) for run in (*peers.values(), *contest.ours.values()))
    outcome.error = worst_error(others, first)
    outcome.agrees = outcome.error <= contest.tolerance
    return outcome


def measure_peaks(side: int, rounds: int) -> dict[str, float]:
    """Per second, by unit: the best round of a bf16 product in cuBLAS, and of a copy."""
    a, b, product = (torch.randn(side, side).bfloat16() for _ in range(3))
    source, copy = (torch.zeros(8, side, side) for _ in range(2))
    jobs = {
        FLOPS: (2 * side**3, lambda: [torch.mm(a, b.T, out=product) for _ in range(4)]),
        BYTES: (2 * source.nbytes, lambda: [copy.copy_(source) for _ in range(4)]),
    }
    return {
        unit: 4 * work / min(seconds(job) for _ in range(WARM_UPS + rounds))
        for unit, (work, job) in jobs.items()
    }
