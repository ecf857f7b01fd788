#!/usr/bin/env python3
"""Measure each fusion beside its unfused form on the CPU, in alternating runs. Needs numpy."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from graph_files import write_safetensors

TOKENS = 1024
RANDOM = np.random.default_rng(0)

Workload = tuple[dict[str, Any], list[dict[str, Any]]]


def normal(*shape: int, deviation: float = 1) -> Any:
    return RANDOM.standard_normal(shape, np.float32) * np.float32(deviation)


def distinct(count: int, among: int) -> Any:
    """For each token, `count` different numbers in ascending order."""
    return np.sort(RANDOM.random((TOKENS, among)).argsort()[:, :count]).astype(np.int32)


def node(op: str, inputs: dict[str, str], outputs: dict[str, str], **attrs: Any) -> dict[str, Any]:
    return {"op": op, "inputs": inputs, "outputs": outputs, "attrs": attrs}


def sink_sparse() -> Workload:
    """16 heads of 576/512, the top 256 keys, and 16 sinks."""
    arrays = {
        "q": normal(1, TOKENS, 16, 576),
        "k": normal(1, TOKENS, 1, 576),
        "sink_k": normal(16, 1, 576),
        "sink_v": normal(16, 1, 512),
        "indices": distinct(256, TOKENS)[None],
        "grad.y": normal(1, TOKENS, 16, 512),
    }
    sparse = {"q": "q", "k": "k", "indices": "indices"}
    sinks = {"q": "q", "k": "sink_k", "v": "sink_v"}
    parts = {name: name for name in ("out_a", "lse_a", "out_b", "lse_b")}
    return arrays, [
        node("sparse_attention", sparse, {"out": "out_a", "lse": "lse_a"}, v_dim=512),
        node("attention", sinks, {"out": "out_b", "lse": "lse_b"}, shared_kv=True),
        node("attention_merge", parts, {"out": "y"}),
    ]


def experts() -> Workload:
    """Width 1024, 32 experts of 512, the top 4."""
    arrays = {
        "x": normal(TOKENS, 1024),
        "up": normal(32, 1024, 1024, deviation=0.03),
        "down": normal(32, 1024, 512, deviation=0.03),
        "weights": normal(TOKENS, 4),
        "indices": distinct(4, 32),
        "grad.y": normal(TOKENS, 1024),
    }
    sorted_rows = {"y": "sorted", "counts": "counts", "rows": "rows"}
    return arrays, [
        node("moe_permute", {"x": "x", "indices": "indices"}, sorted_rows, experts=32),
        node("grouped_matmul", {"x": "sorted", "w": "up", "counts": "counts"}, {"y": "pairs"}),
        node("glu", {"x": "pairs"}, {"y": "hidden"}),
        node("grouped_matmul", {"x": "hidden", "w": "down", "counts": "counts"}, {"y": "results"}),
        node("moe_unpermute", {"x": "results", "rows": "rows", "weights": "weights"}, {"y": "y"}),
    ]


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "fuse-sink-sparse": sink_sparse,
    "fuse-moe": experts,
}


def write_workload(folder: Path, workload: Workload) -> list[str]:
    """Returns the arguments that name its files."""
    arrays, nodes = workload
    inputs = [
        {"name": name, "shape": array.shape}
        | ({"dtype": "f32", "grad": True} if array.dtype == np.float32 else {"dtype": "i32"})
        for name, array in arrays.items()
        if not name.startswith("grad.")
    ]
    graph = {"format": "weft-graph/1", "inputs": inputs, "nodes": nodes, "outputs": ["y"]}
    (folder / "graph.json").write_text(json.dumps(graph))
    write_safetensors(folder / "inputs.safetensors", arrays)
    return [str(folder / "graph.json"), "--inputs", str(folder / "inputs.safetensors")]


def summary(ratios: list[float]) -> str:
    """The median, and the range."""
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def compare(binary: str, fused: list[str], fusion: str, rounds: int) -> str:
    def ask(command: str, options: list[str]) -> Any:
        return json.loads(subprocess.check_output([binary, command, *options, "--json"]))

    forms = (fused, [*fused, "--disable-pass", fusion])
    times = [[ask("bench", form)["median_ms"] for form in forms] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    sizes = [ask("compile", form)["graph"][0]["activation_bytes"] / 1e6 for form in forms]
    return (
        f"{medians[0]:.0f} and {medians[1]:.0f} ms, {summary([b / a for a, b in times])} times as "
        f"fast; {sizes[0]:.0f} and {sizes[1]:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", default="build/weft")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    device = ["--device", "cpu", "--threads", str(args.threads), "--strict"]
    for fusion, make in WORKLOADS.items():
        print(f"{fusion}, fused and unfused. {make.__doc__}")
        with tempfile.TemporaryDirectory() as folder:
            files = write_workload(Path(folder), make())
            for name, options in (("forward", []), ("with backward", ["--grad"])):
                print(
                    f"  {name}: {compare(args.weft, files + device + options, fusion, args.rounds)}"
                )


if __name__ == "__main__":
    main()
