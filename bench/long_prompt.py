#!/usr/bin/env python3
"""Read one long prompt with the bundled sparse model, on one rank and on several.

Reports the peak memory, and from the trace each rank's cache and what a decode step sends.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = Path(__file__).parent.parent / "examples" / "sink-sparse-moe.json"
NEW_TOKENS = 8


def last_step_bytes(trace: Path) -> int:
    """What rank 0 sends between the last two results."""
    events = [e for e in json.loads(trace.read_text())["traceEvents"] if e.get("pid") == 0]
    ends = sorted(e["ts"] for e in events if e.get("cat") == "io" and e["name"] == "outputs")
    return sum(e["args"]["bytes"] for e in events if e.get("cat") == "comm" and e["ts"] > ends[-2])


def largest_cache(trace: Path) -> int:
    events = json.loads(trace.read_text())["traceEvents"]
    return max(int(e["args"]["bytes"]) for e in events if e["name"] == "cache")


def generate(weft: str, tokens: int, ranks: int, folder: Path) -> list[int]:
    ids, trace = folder / "ids", folder / "trace.json"
    ids.write_text(str(random.Random(0).choices(range(256), k=tokens)))
    command = ["time", "-f", "%M", weft, "generate", str(MODEL), "--random-weights", "1"]
    command += ["--ids-file", str(ids), "--max-new-tokens", str(NEW_TOKENS), "--cp", str(ranks)]
    command += ["--device", "cpu", "--strict", "--json", "--trace", str(trace)]
    begin = time.perf_counter()
    done = subprocess.run(command, capture_output=True, check=True)
    print(
        f"{tokens} tokens on {ranks}: {time.perf_counter() - begin:.1f} s, "
        f"peak {int(done.stderr.split()[-1]) * 1024 / 1e6:.0f} MB, "
        f"cache {largest_cache(trace) / 1e6:.2f} MB for each rank, "
        f"{last_step_bytes(trace)} bytes sent in a step"
    )
    return list(json.loads(done.stdout)["sequences"][0]["new_ids"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", default="build/weft")
    parser.add_argument("--tokens", type=int, default=65536)
    parser.add_argument("--ranks", type=int, default=4)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        generate(args.weft, args.tokens // 16, args.ranks, Path(folder))
        many, one = (generate(args.weft, args.tokens, n, Path(folder)) for n in (args.ranks, 1))
    print("the tokens are equal" if many == one else "the tokens differ")
    return int(many != one)


if __name__ == "__main__":
    sys.exit(main())
