"""Times weft's CUDA kernels beside PyTorch's, on the same tensors, and checks that they agree.

The sides take turns, and all are timed on the host's clock. See docs/gpu-check.md.
"""

import argparse
import ctypes
import gc
import json
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import torch
from gpu_contest import Outcome, measure_peaks, play
from gpu_workloads import VARIANTS, WORKLOADS, Workload
from torch_weft import Weft

ROUNDS, PEAK_SIDE, TINY_PEAK_SIDE = 9, 8192, 32


def figures(outcome: Outcome, peaks: Mapping[str, float]) -> Iterator[str]:
    best = min(outcome.peers.values())
    for library, sides in ("weft", outcome.ours), ("PyTorch", outcome.peers):
        for name, seconds in sides.items():
            rate = outcome.work / seconds
            yield (
                f"{f'{library}, {name}':32}{seconds * 1e6:10.1f} us {rate / 1e12:7.2f} "
                f"{outcome.unit:8}{rate / peaks[outcome.unit]:5.0%} of the peak"
                + (f"  {best / seconds:5.2f} x PyTorch's best" if library == "weft" else "")
            )


def report(workload: Workload, outcome: Outcome, peaks: Mapping[str, float] | None) -> str:
    """Without peaks the run was simulated, and its times mean nothing."""
    verdict = "agrees" if outcome.agrees else "MISMATCH"
    lines = [f"{workload.title}: {verdict}, error {outcome.error:.0e}"]
    if peaks:
        lines += figures(outcome, peaks)
    else:
        lines.append(f"simulated, so not timed: {'; '.join([*outcome.ours, *outcome.peers])}")
    lines += [f"unavailable: {name}: {why}" for name, why in outcome.unavailable.items()]
    if workload.mark:
        lines.append(f"mark, cited and not measured here: {workload.mark}")
    return "\n    ".join(lines)


def start_worker(simulator: Path | None) -> None:
    if simulator:
        ctypes.CDLL(str(simulator))
    elif torch.cuda.is_available():
        torch.set_default_device("cuda")


def new_worker(simulator: Path | None) -> ProcessPoolExecutor:
    """After a kernel's fault all CUDA work in its process fails, so that is a process apart."""
    return ProcessPoolExecutor(1, get_context("spawn"), start_worker, (simulator,))


def survey(simulated: bool) -> tuple[str, dict[str, float] | None]:
    """The card's name, and its peaks unless it is simulated."""
    card = "simulator, with tiny shapes" if simulated else torch.cuda.get_device_name()
    peaks = measure_peaks(TINY_PEAK_SIDE if simulated else PEAK_SIDE, ROUNDS)
    return card, None if simulated else peaks


@cache
def context_of(library: Path, variant: str) -> Weft:
    return Weft(library, **VARIANTS[variant])


def contend(library: Path, title: str, simulated: bool) -> Outcome:
    workload = next(workload for workload in WORKLOADS if workload.title == title)
    wefts = {variant: context_of(library, variant) for variant in workload.variants}
    torch.manual_seed(0)
    gc.collect()
    torch.cuda.empty_cache()  # weft allocates beside PyTorch's pool.
    with ExitStack() as opened:
        contest = (workload.tiny if simulated else workload.full)(wefts, opened)
        return play(contest, 1 if simulated else ROUNDS)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libweft.so")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--only", default="", help="only the rows whose titles contain this")
    parser.add_argument("--simulator", type=Path, help="rehearse on this stand-in libcuda.so.1")
    options = parser.parse_args()
    options.workloads = [workload for workload in WORKLOADS if options.only in workload.title]
    if not options.workloads:
        parser.error(f"no row's title contains {options.only!r}")
    return options


def main() -> int:
    options = parse_options()
    simulated = options.simulator is not None
    if not simulated and not torch.cuda.is_available():
        sys.exit("gpu_timings: PyTorch finds no CUDA device")
    worker = new_worker(options.simulator)
    card, peaks = worker.submit(survey, simulated).result()
    print(f"{card}; PyTorch {torch.__version__}; bf16 unless named; rows x depth x features")
    if peaks:
        print("measured peaks:", ", ".join(f"{x / 1e12:.2f} {unit}" for unit, x in peaks.items()))

    rows: list[dict[str, object]] = []
    for workload in options.workloads:
        row: dict[str, object] = {"title": workload.title, "cited_mark": workload.mark}
        try:
            outcome = worker.submit(contend, options.library, workload.title, simulated).result()
            print(report(workload, outcome, peaks), flush=True)
            row |= asdict(outcome) | ({} if peaks else {"ours": None, "peers": None})
        except (RuntimeError, OSError) as error:
            print(f"{workload.title}: FAILED: {error}", flush=True)
            row |= {"agrees": False, "failure": str(error)}
            worker.shutdown()
            worker = new_worker(options.simulator)
        rows.append(row)
        if options.json:  # After each row, in case the time runs out.
            document = {"card": card, "peaks": peaks, "rows": rows}
            options.json.write_text(json.dumps(document, indent=1))
    worker.shutdown()
    return 0 if all(row["agrees"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
