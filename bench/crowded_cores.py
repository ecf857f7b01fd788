#!/usr/bin/env python3
"""Measure what weft keeps of its speed when threads outnumber the free cores.

It runs on two cores: alone, with too many threads, and beside processes that never sleep.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys

CORES = 2
CASES = [(CORES, 0), (4 * CORES, 0), (CORES, 1), (CORES, CORES)]  # Threads, and busy processes.


def rates(command: list[str], threads: int, rivals: int) -> tuple[float, float]:
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(rivals)]
    try:
        result = json.loads(subprocess.check_output([*command, "--threads", str(threads)]))
    finally:
        for process in busy:
            process.kill()
            process.wait()
    return result["prefill_tokens_per_s"], result["decode_tokens_per_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", default="build/weft")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    command = [args.weft, "bench", args.model, "--device", "cpu", "--repeats", "1", "--json"]
    rounds = [[rates(command, *case) for case in CASES] for _ in range(args.rounds)]
    print(
        "| Threads | Busy processes beside | A fair share | Prefill | Decode |\n" + "|---" * 5 + "|"
    )
    for index, (threads, rivals) in list(enumerate(CASES))[1:]:
        kept = (
            statistics.median(r[index][phase] / r[0][phase] for r in rounds) for phase in (0, 1)
        )
        shares = " | ".join(f"{share:.0%}" for share in (threads / (threads + rivals), *kept))
        print(f"| {threads} | {rivals} | {shares} |")


if __name__ == "__main__":
    main()
