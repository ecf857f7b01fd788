#!/usr/bin/env python3
"""Measure weft beside its peers on the CPU, and print the table of docs/performance.md.

All sides of a row take turns in this process, on the same cores, and their results must agree.
It needs torch, safetensors and a C compiler. A peer whose packages are missing is left out:
bench/requirements.txt names them all.
"""

import argparse
import gc
import os
import sys
import tempfile
from importlib import metadata
from itertools import chain
from pathlib import Path

import torch
from suite import layers, models
from suite.contest import HEADING
from suite.limits import Gauge
from suite.setting import Setting
from torch_weft import Weft

PACKAGES = {
    "eager": ["torch", "transformers"],
    "compiled": ["torch", "transformers"],
    "llama.cpp": ["llama-cpp-python", "gguf"],
}


def installed_peers(asked: list[str]) -> set[str]:
    found: set[str] = set()
    versions: dict[str, str] = {}
    for peer in asked:
        try:
            versions |= {name: metadata.version(name) for name in PACKAGES[peer]}
            found.add(peer)
        except metadata.PackageNotFoundError as error:
            print(f"The peer {peer} is left out: {error}", file=sys.stderr)
    print(", ".join(f"{name} {version}" for name, version in versions.items()))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default=Path("build/libweft.so"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", help="a regular expression for the rows' titles")
    parser.add_argument("--peers", nargs="*", choices=PACKAGES, default=list(PACKAGES))
    parser.add_argument("--store", type=Path, help="keeps the 8 GB of checkpoints for later runs")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if not 1 <= args.threads <= len(cores) or args.rounds < 1:
        parser.error(f"it takes 1 to {len(cores)} threads, and at least one round")
    os.sched_setaffinity(0, cores[: args.threads])
    torch.set_num_threads(args.threads)

    peers, gauge = installed_peers(args.peers), Gauge(args.threads)
    print(HEADING)
    with tempfile.TemporaryDirectory() as scratch:
        weft = Weft(args.library, "cpu", args.threads)
        store = args.store or Path(scratch)
        setting = Setting(weft, args.threads, args.rounds, peers, store, args.only)
        for contest in chain(models.contests(setting), layers.contests(setting)):
            contest.play(args.rounds, gauge)
            print(contest.row(), flush=True)
            contest.sides.clear()
            gc.collect()


if __name__ == "__main__":
    main()
