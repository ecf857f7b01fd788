#!/usr/bin/env python3
"""Measure how causal attention scales over ranks on the CPU: time, balance and memory.

The settings take turns, round after round. Needs numpy and GNU time.
"""

from __future__ import annotations

import argparse
import json
import statistics
import struct
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

MODES = ("all-gather", "head-tail", "ring", "a2a", "a2a+ring")
HEADS, WIDTH = 8, 64
PASSES = {"forward": (), "with backward": ("--grad",)}


def write_graph(path: Path) -> None:
    operand = {"dtype": "f32", "shape": [1, "S", HEADS, WIDTH], "grad": True}
    node = {
        "op": "attention",
        "inputs": {name: name for name in "qkv"},
        "attrs": {"causal": True},
        "outputs": {"out": "o"},
    }
    graph = {
        "format": "weft-graph/1",
        "inputs": [{"name": name, **operand} for name in "qkv"],
        "sequence_dims": ["S"],
        "nodes": [node],
        "outputs": ["o"],
    }
    path.write_text(json.dumps(graph))


def write_inputs(path: Path, tokens: int) -> None:
    """As safetensors."""
    names, shape = ("q", "k", "v", "grad.o"), (1, tokens, HEADS, WIDTH)
    values = np.random.default_rng(0).standard_normal((len(names), *shape), np.float32)
    size = values[0].nbytes
    header = {
        name: {"dtype": "F32", "shape": shape, "data_offsets": [i * size, (i + 1) * size]}
        for i, name in enumerate(names)
    }
    text = json.dumps(header).encode()
    text += b" " * (-(len(text) + 8) % 64)
    path.write_bytes(struct.pack("<Q", len(text)) + text + values.tobytes())


@dataclass
class Weft:
    binary: str
    folder: Path
    processes: bool

    def command(self, name: str, tokens: int, ranks: int, mode: str, *options: str) -> list[str]:
        inputs = self.folder / f"{tokens}.safetensors"
        if not inputs.exists():
            write_inputs(inputs, tokens)
        files = [str(self.folder / "graph.json"), "--inputs", str(inputs)]
        sharing = ["--cp", str(ranks), "--cp-mode", mode, "--strict"]
        return [self.binary, name, *files, "--device", "cpu", *sharing, *options]

    def milliseconds(self, tokens: int, ranks: int, mode: str, *options: str) -> float:
        timing = ("--threads", "1", "--repeats", "1", "--json", *options)
        command = self.command("bench", tokens, ranks, mode, *timing)
        if self.processes:
            command = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(ranks), *command]
        return float(json.loads(subprocess.check_output(command))["median_ms"])

    def run(self, tokens: int, ranks: int, mode: str, *options: str) -> int:
        """Returns the peak resident bytes."""
        output = ("--output", str(self.folder / "out.safetensors"))
        command = self.command("run", tokens, ranks, mode, *output, *options)
        done = subprocess.run(["time", "-f", "%M", *command], capture_output=True, check=True)
        return int(done.stderr.split()[-1]) * 1024

    def planned_bytes(self, tokens: int, ranks: int, mode: str, *options: str) -> int:
        command = self.command("compile", tokens, ranks, mode, "--json", *options)
        plan: Any = json.loads(subprocess.check_output(command))
        return max(int(rank["activation_bytes"]) for rank in plan["graph"])


def report_speed(weft: Weft, tokens: int, rounds: int) -> None:
    """Other tenants of a shared host only ever add time, so each setting's fastest run counts.

    The backward pass is a run with gradients less a forward run. Two unrelated runs of one rank,
    side by side, show how much the machine's second core can give.
    """

    def side_by_side(*options: str) -> float:
        with ThreadPoolExecutor(2) as pool:
            return (
                max(pool.map(lambda _: weft.milliseconds(tokens, 1, "auto", *options), (0, 1))) / 2
            )

    settings: dict[str, Callable[..., float]] = {
        "one rank": partial(weft.milliseconds, tokens, 1, "auto"),
        **{mode: partial(weft.milliseconds, tokens, 2, mode) for mode in MODES},
        "unrelated": side_by_side,
    }
    times = np.array(
        [
            [[measure(*options) for options in PASSES.values()] for measure in settings.values()]
            for _ in range(rounds)
        ]
    )
    fastest, typical = (np.diff(both, prepend=0) for both in (times.min(0), np.median(times, 0)))
    print(f"One rank, {tokens} tokens, forward and backward: {fastest[0].round()} ms")
    print("Two ranks are this many times as fast, by the fastest runs and by the medians:")
    for row, name in list(enumerate(settings))[1:]:
        ratios = (np.round(table[0] / table[row], 2) for table in (fastest, typical))
        print(f"  {name:11}", *ratios)


def report_balance(weft: Weft, tokens: int) -> None:
    print("Eight ranks, the busiest one's flops over the mean (forward; with backward):")
    trace = weft.folder / "trace.json"
    for mode in MODES:
        ratios = []
        for options in PASSES.values():
            weft.run(tokens, 8, mode, "--trace", str(trace), *options)
            flops = [0] * 8
            for event in json.loads(trace.read_text())["traceEvents"]:
                if event.get("cat") == "kernel":
                    flops[event["pid"]] += event["args"]["flops"]
            ratios.append(f"{max(flops) / statistics.mean(flops):.4f}")
        print(f"  {mode:11} {'; '.join(ratios)}")


def report_memory(weft: Weft) -> None:
    for name, options in PASSES.items():
        print(f"Memory in MB, {name}:")
        for tokens in (4096, 40960):
            planned = weft.planned_bytes(tokens, 1, "ring", *options) / 1e6
            peak = weft.run(tokens, 1, "ring", *options) / 1e6
            print(f"  {tokens} tokens on one rank: {planned:.1f} planned, {peak:.0f} resident")
        for ranks in (2, 4, 8, 16, 32):
            planned = weft.planned_bytes(40960, ranks, "ring", *options) / 1e6
            print(f"  40960 tokens in a ring of {ranks}: {planned:.1f} planned per rank")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", default="build/weft")
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--mpirun", action="store_true", help="time processes, not threads")
    parser.add_argument("--only", choices=("speed", "balance", "memory"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        weft = Weft(args.weft, Path(folder), args.mpirun)
        write_graph(weft.folder / "graph.json")
        if args.only in (None, "speed"):
            report_speed(weft, args.tokens, args.rounds)
        if args.only in (None, "balance"):
            report_balance(weft, args.tokens)
        if args.only in (None, "memory"):
            report_memory(weft)


if __name__ == "__main__":
    main()
