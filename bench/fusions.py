#!/usr/bin/env python3
"""Measure each fusion beside its unfused form on the CPU. Needs torch, for its tensors.

The two forms take turns in one process, so that both meet the same load on the machine.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch_weft import GRADIENT, Plan, Tensors, Weft

TOKENS, WIDTH = 1024, 1024

Workload = tuple[Tensors, list[object]]


def normal(*shape: int, deviation: float = 1) -> torch.Tensor:
    return torch.randn(shape) * deviation


def distinct(tokens: int, count: int, among: int) -> torch.Tensor:
    """For each token, `count` different numbers in ascending order."""
    return torch.rand(tokens, among).topk(count).indices.sort().values.to(torch.int32)


def node(op: str, inputs: dict[str, str], outputs: dict[str, str], **attrs: Any) -> dict[str, Any]:
    return {"op": op, "inputs": inputs, "outputs": outputs, "attrs": attrs}


def sink_sparse() -> Workload:
    tensors = {
        "q": normal(1, TOKENS, 16, 576),
        "k": normal(1, TOKENS, 1, 576),
        "sink_k": normal(16, 1, 576),
        "sink_v": normal(16, 1, 512),
        "indices": distinct(TOKENS, 256, TOKENS)[None],
        "grad.y": normal(1, TOKENS, 16, 512),
    }
    sparse = {"q": "q", "k": "k", "indices": "indices"}
    sinks = {"q": "q", "k": "sink_k", "v": "sink_v"}
    parts = {name: name for name in ("out_a", "lse_a", "out_b", "lse_b")}
    return tensors, [
        node("sparse_attention", sparse, {"out": "out_a", "lse": "lse_a"}, v_dim=512),
        node("attention", sinks, {"out": "out_b", "lse": "lse_b"}, shared_kv=True),
        node("attention_merge", parts, {"out": "y"}),
    ]


def expert_layer(count: int) -> list[dict[str, Any]]:
    sorted_rows = {"y": "sorted", "counts": "counts", "rows": "rows"}
    return [
        node("moe_permute", {"x": "x", "indices": "indices"}, sorted_rows, experts=count),
        node("grouped_matmul", {"x": "sorted", "w": "up", "counts": "counts"}, {"y": "pairs"}),
        node("glu", {"x": "pairs"}, {"y": "hidden"}),
        node("grouped_matmul", {"x": "hidden", "w": "down", "counts": "counts"}, {"y": "results"}),
        node("moe_unpermute", {"x": "results", "rows": "rows", "weights": "weights"}, {"y": "y"}),
    ]


def experts(tokens: int, count: int, hidden: int, top: int) -> Workload:
    tensors = {
        "x": normal(tokens, WIDTH),
        "up": normal(count, 2 * hidden, WIDTH, deviation=0.03),
        "down": normal(count, WIDTH, hidden, deviation=0.03),
        "weights": normal(tokens, top),
        "indices": distinct(tokens, top, count),
        "grad.y": normal(tokens, WIDTH),
    }
    return tensors, list(expert_layer(count))


WORKLOADS: dict[str, dict[str, Callable[[], Workload]]] = {
    "fuse-sink-sparse": {
        "1,024 tokens, 16 heads of 576/512, top 256, 16 sinks": sink_sparse,
    },
    "fuse-moe": {
        "1,024 tokens, 32 experts of 512, top 4": partial(experts, TOKENS, 32, 512, 4),
        "4,096 tokens, 64 experts of 384, top 8": partial(experts, 4096, 64, 384, 8),
        "4,096 tokens, 64 experts of 128, top 8": partial(experts, 4096, 64, 128, 8),
    },
}


def milliseconds(plan: Plan) -> float:
    begin = time.perf_counter()
    plan.run()
    return 1e3 * (time.perf_counter() - begin)


def ports_of(tensors: Tensors, backward: bool) -> tuple[Tensors, Tensors]:
    """A plan's inputs, and room for its outputs."""
    inputs = {name: t for name, t in tensors.items() if backward or not name.startswith(GRADIENT)}
    outputs = {"y": torch.empty_like(tensors[GRADIENT + "y"])}
    for name, tensor in inputs.items():
        if backward and tensor.is_floating_point() and not name.startswith(GRADIENT):
            outputs[GRADIENT + name] = torch.empty_like(tensor)
    return inputs, outputs


def make_plans(forms: list[Weft], workload: Workload, backward: bool) -> list[Plan]:
    tensors, nodes = workload
    inputs, outputs = ports_of(tensors, backward)
    plans, results = [], []
    for form in forms:
        plans.append(Plan(form, nodes, inputs, outputs))
        plans[-1].run()
        results.append({name: tensor.clone() for name, tensor in outputs.items()})
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
    return plans


def compare(plans: list[Plan], rounds: int) -> str:
    fused, unfused = plans
    times = []
    for _ in range(rounds):
        turns = [milliseconds(plan) for plan in (fused, unfused, unfused, fused)]
        times.append(((turns[0] + turns[3]) / 2, (turns[1] + turns[2]) / 2))
    low, ratio, high = statistics.quantiles([b / a for a, b in times])
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    sizes = [plan.activation_bytes() / 1e6 for plan in plans]
    return (
        f"{medians[0]:.0f} and {medians[1]:.0f} ms, {ratio:.2f} times as fast "
        f"(quartiles {low:.2f} and {high:.2f}); {sizes[0]:.0f} and {sizes[1]:.0f} MB"
    )


def report(forms: list[Weft], workload: Workload, rounds: int) -> None:
    for name, backward in ("forward", False), ("with backward", True):
        plans = make_plans(forms, workload, backward)
        print(f"  {name}: {compare(plans, rounds)}")
        for plan in plans:
            plan.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default=Path("build/libweft.so"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--only", choices=WORKLOADS)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for fusion in [args.only] if args.only else WORKLOADS:
        forms = [Weft(args.library, "cpu", args.threads, without) for without in ([], [fusion])]
        for title, make_workload in WORKLOADS[fusion].items():
            print(f"{fusion}, fused and unfused: {title}")
            report(forms, make_workload(), args.rounds)


if __name__ == "__main__":
    main()
