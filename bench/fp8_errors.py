#!/usr/bin/env python3
"""Print how far FP8 attention is from the same graph without it. Needs numpy and safetensors."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

WIDTH = 128
RESULTS = ("o", "grad.q", "grad.k", "grad.v")
RECIPES: dict[str, dict[str, object]] = {
    "`current`": {"fp8": "current"},
    "`current`, forward only": {"fp8": "current", "fp8_backward": False},
    "`mxfp8`": {"fp8": "mxfp8"},
    "`mxfp8`, forward only": {"fp8": "mxfp8", "fp8_backward": False},
}
# Queries, keys, and the deviation of the logits.
SHAPES = ((4096, 4096, 1), (4096, 4096, 4), (256, 65536, 1), (256, 262144, 1))


def write_inputs(folder: Path, queries: int, keys: int, deviation: int) -> None:
    random = np.random.default_rng(0)
    lengths = {"q": queries, "k": keys, "v": keys, "grad.o": queries}
    tensors = {
        name: random.standard_normal((1, length, 1, WIDTH), np.float32)
        for name, length in lengths.items()
    }
    tensors["q"] *= deviation
    save_file(tensors, folder / "in.safetensors")


def run(command: list[str], folder: Path, attrs: dict[str, object]) -> dict[str, np.ndarray]:
    node = {
        "op": "attention",
        "inputs": {name: name for name in "qkv"},
        "attrs": {"causal": True, **attrs},
        "outputs": {"out": "o"},
    }
    inputs = [
        {"name": name, "dtype": "f32", "shape": [1, dim, 1, WIDTH], "grad": True}
        for name, dim in zip("qkv", "STT", strict=True)
    ]
    graph = {"format": "weft-graph/1", "inputs": inputs, "nodes": [node], "outputs": ["o"]}
    (folder / "graph.json").write_text(json.dumps(graph))
    files = ["graph.json", "--inputs", "in.safetensors", "--output", "out.safetensors"]
    subprocess.run([*command, *files], cwd=folder, check=True)
    return load_file(folder / "out.safetensors")


def relative_error(got: np.ndarray, exact: np.ndarray) -> str:
    squares = [np.square(x).sum(dtype=np.float64) for x in (got - exact, exact)]
    return f"{np.sqrt(squares[0] / squares[1]):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, default=Path("build/weft"))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    command = [str(args.weft.resolve()), "run", "--grad", "--strict", "--device", args.device]
    print("| Queries, keys | Logits' deviation | Recipe | out | dq | dk | dv |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as name:
        for queries, keys, deviation in SHAPES:
            write_inputs(Path(name), queries, keys, deviation)
            exact = run(command, Path(name), {})
            for title, attrs in RECIPES.items():
                got = run(command, Path(name), attrs)
                errors = " | ".join(relative_error(got[key], exact[key]) for key in RESULTS)
                print(f"| {queries:,}, {keys:,} | {deviation} | {title} | {errors} |")


if __name__ == "__main__":
    main()
