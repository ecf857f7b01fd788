#!/usr/bin/env python3
"""An expert model's peak memory and traffic in one process and in four, beside the plan's figures.

    bench/sharing_memory.py [--weft build/weft] [--megabytes 1000] [--processes 4] [--options=...]

It writes a Mixtral checkpoint of random bf16 values to a temporary folder, and generates on the CPU
with a full kernel cache. It fails unless each process is under
40% of the single one, each plan is within 10% of the peak, and the trace's traffic
does not exceed the plan's. It needs mpirun and GNU time.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from patterned_checkpoint import (
    EXPERTS,
    HEADS,
    VOCABULARY,
    WIDTH,
    Stored,
    plain,
    rng,
    write_checkpoint,
)

PROMPT_TOKENS, DECODE_STEPS, KV_HEADS = 256, 4, 4
IDS = ",".join(str(rng.randrange(VOCABULARY)) for _ in range(PROMPT_TOKENS))


def layer(expert_width: int) -> Iterator[Stored]:
    kv_width = KV_HEADS * WIDTH // HEADS
    for name, rows in ("q", WIDTH), ("k", kv_width), ("v", kv_width), ("o", WIDTH):
        yield plain(f"self_attn.{name}_proj.weight", rows, WIDTH)
    yield plain("block_sparse_moe.gate.weight", EXPERTS, WIDTH)
    for expert in range(EXPERTS):
        yield plain(f"block_sparse_moe.experts.{expert}.w1.weight", expert_width, WIDTH)
        yield plain(f"block_sparse_moe.experts.{expert}.w2.weight", WIDTH, expert_width)
        yield plain(f"block_sparse_moe.experts.{expert}.w3.weight", expert_width, WIDTH)


def write_model(folder: Path, expert_width: int, megabytes: float) -> float:
    folder.mkdir()
    config = {
        "model_type": "mixtral", "num_key_value_heads": KV_HEADS,
        "intermediate_size": expert_width, "num_local_experts": EXPERTS,
    }  # fmt: skip
    return write_checkpoint(folder, config, partial(layer, expert_width), megabytes)


@dataclass
class Launch:
    """Each method gives one figure for each process, in bytes."""

    weft: str
    processes: int
    options: list[str]

    def generate(self, model: Path, *more: str) -> None:
        launcher = ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", str(self.processes)]
        timed = 'exec time -f %M -o "$0/peak-${OMPI_COMM_WORLD_RANK:-0}" "$@"'
        command = [*(launcher if self.processes > 1 else []), "sh", "-c", timed, str(model)]
        command += [self.weft, "generate", str(model), "--device", "cpu", "--strict", "--ids", IDS]
        command += ["--max-new-tokens", str(DECODE_STEPS + 1), "--ignore-eos", "--json"]
        subprocess.run([*command, *self.options, *more], stdout=subprocess.DEVNULL, check=True)

    def traced_traffic(self, model: Path) -> list[int]:
        self.generate(model, "--trace", str(model / "trace.json"))
        sent = [0] * self.processes
        for event in json.loads((model / "trace.json").read_text())["traceEvents"]:
            if event.get("cat") == "comm":
                sent[event["pid"]] += event["args"]["bytes"]
        return sent

    def peaks(self, model: Path) -> list[int]:
        self.generate(model)
        return [int((model / f"peak-{rank}").read_text()) * 1024 for rank in range(self.processes)]

    def planned(self, model: Path, figure: str) -> list[int]:
        command = [self.weft, "compile", str(model), "--cp", str(self.processes), "--processes"]
        command += ["--tokens", str(PROMPT_TOKENS), "--new-tokens", str(DECODE_STEPS)]
        command += ["--kernels", "never", "--json", *self.options]
        plan: Any = json.loads(subprocess.check_output(command))
        return [int(rank[figure]) for rank in plan["ranks"]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--weft", default="build/weft")
    parser.add_argument("--megabytes", type=float, default=1000, help="the least size of the file")
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--options", default="--expert-parallel --vocab-parallel --shard-weights")
    args = parser.parse_args()
    launches = Launch(args.weft, 1, []), Launch(args.weft, args.processes, args.options.split())
    within, single = True, 0
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WEFT_CACHE_DIR"] = f"{folder}/kernels"
        model = Path(folder) / "model"
        print(f"A file of {write_model(model, 512, args.megabytes):.0f} MB; {args.options}")
        print("rank    peak MB  of single  plan MB  plan/peak  planned sent  traced sent")
        for launch in launches:
            traffic = launch.traced_traffic(model)  # It also fills the kernel cache.
            figures = launch.peaks(model), traffic
            plans = launch.planned(model, "total_bytes"), launch.planned(model, "sent_bytes")
            for rank, row in enumerate(zip(*figures, *plans, strict=True)):
                peak, sent, plan, planned_sent = row
                single = single or peak
                print(
                    f"{rank} of {launch.processes} {peak / 1e6:8.0f} {peak / single:10.1%} "
                    f"{plan / 1e6:8.0f} {plan / peak:10.1%} {planned_sent:13} {sent:12}"
                )
                within &= abs(plan / peak - 1) <= 0.1 and sent <= planned_sent
                within &= launch.processes == 1 or peak < 0.4 * single
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
