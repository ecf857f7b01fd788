#!/usr/bin/env python3
"""Run the command on a usual graph, prompt and data set, and on one ten times as large.

Prints the CPU time and the peak memory of each as a table, under a 4 GB cap on address space.
"""

from __future__ import annotations

import argparse
import json
import random
import resource
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TOKENIZER = ROOT / "tests" / "fixtures" / "tokenizers" / "qwen.json"
MEMORY_CAP = 4 * 10**9
PLAN_ONLY = "--kernels never --memory unlimited --json"
Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    size: int
    unit: str
    prepare: Callable[[Path, int], str]  # Writes the inputs, and returns the command's arguments.


def model(example: str, key: str, options: str, folder: Path, layers: int) -> str:
    settings = json.loads((ROOT / "examples" / example).read_text())
    (folder / "model.json").write_text(json.dumps(settings | {key: layers}))
    return f"compile model.json {PLAN_ONLY} {options}"


def node(op: str, result: str, attrs: Json | None = None, **inputs: str) -> Json:
    return {"op": op, "inputs": inputs, "attrs": attrs or {}, "outputs": {"y": result}}


def graph(folder: Path, inputs: list[Json], nodes: list[Json], outputs: list[str]) -> None:
    x = {"name": "x0", "dtype": "f32", "shape": [1, "S", 8], "grad": True}
    parts = {"inputs": [x, *inputs], "sequence_dims": ["S"], "nodes": nodes, "outputs": outputs}
    (folder / "graph.json").write_text(json.dumps({"format": "weft-graph/1"} | parts))


def weights(count: int, kind: str) -> list[Json]:
    return [
        {"name": f"w{i}", "dtype": "f32", "shape": [8, 8], "kind": kind, "grad": True}
        for i in range(count)
    ]


def chain(folder: Path, count: int) -> str:
    nodes = []
    for i in range(count // 2):
        nodes.append(node("linear", f"h{i}", x=f"x{i}", w=f"w{i}"))
        nodes.append(node("activation", f"x{i + 1}", {"function": "silu"}, x=f"h{i}"))
    graph(folder, weights(count // 2, "parameter"), nodes, [f"x{count // 2}"])
    return f"compile graph.json {PLAN_ONLY} --tokens 64 --grad --cp 4"


def pointwise(folder: Path, count: int) -> str:
    nodes = [node("mul", f"x{i + 1}", a=f"x{i}", b="x0") for i in range(count)]
    graph(folder, [], nodes, [f"x{count}"])
    return f"compile graph.json {PLAN_ONLY} --tokens 64 --grad --cp 4"


def fan(command: str, folder: Path, count: int) -> str:
    nodes = [node("linear", f"y{i}", x="x0", w=f"w{i}") for i in range(count)]
    graph(folder, weights(count, "input"), nodes, [f"y{i}" for i in range(count)])
    return command


def prose(size: int) -> str:
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshrdlué", k=draw.randint(1, 9))) for _ in range(5000)]
    return " ".join(draw.choices(words, k=size // 5))[:size]


def repeated(piece: str) -> Callable[[int], str]:
    return lambda size: piece * (size // len(piece.encode()))


def prompt(text: Callable[[int], str], folder: Path, kilobytes: int) -> str:
    (folder / "prompt.txt").write_text(text(1000 * kilobytes), encoding="utf-8")
    return "tokenize tokenizer.json --prompt-file prompt.txt"


def generate(folder: Path, tokens: int) -> str:
    settings = json.loads((ROOT / "examples" / "tiny-llama.json").read_text())
    settings["layers"][0]["attention"]["window"] = 256
    (folder / "model.json").write_text(json.dumps(settings | {"context": 2 * tokens}))
    (folder / "ids.txt").write_text(" ".join(str(i % 256) for i in range(tokens)))
    options = "--random-weights 1 --device cpu --threads 1 --max-new-tokens 2"
    return f"generate model.json --ids-file ids.txt {options}"


def pack_text(text: Callable[[int], str], folder: Path, kilobytes: int) -> str:
    prompt(text, folder, kilobytes)
    return "pack tokenizer.json --input prompt.txt --output set --end-id 0 --threads 1"


def pack_lines(folder: Path, documents: int) -> str:
    text = prose(100_000)
    with (folder / "set.jsonl").open("w") as file:
        for i in range(documents):
            start = i * 997 % 99_000
            print(json.dumps({"text": text[start : start + 100]}), file=file)
    return "pack tokenizer.json --input set.jsonl --output set --end-id 0 --threads 1"


def load(weft: str, folder: Path, documents: int) -> str:
    measure(weft, pack_lines(folder, documents), folder)
    settings = json.loads((ROOT / "examples" / "tiny-llama.json").read_text())
    (folder / "model.json").write_text(json.dumps(settings | {"vocabulary": 512, "layer_count": 1}))
    return "train model.json --random-weights 1 --data set --seq-len 4 --steps 1 --device reference"


def cases(weft: str) -> list[Case]:
    llama = partial(model, "tiny-llama.json", "layer_count")
    deepseek = partial(model, "deepseek-v3.2.json", "num_hidden_layers")
    shared = "--grad --cp 4 --expert-parallel --vocab-parallel --shard-weights"
    plan_fan = partial(fan, f"compile graph.json {PLAN_ONLY} --tokens 64 --grad --cp 4")
    run_fan = partial(fan, "check graph.json --device reference --tokens 2 --grad --cp 2")
    word = repeated("the")
    return [
        Case("Llama, generating", 80, "layers", partial(llama, "")),
        Case(
            "Llama, gradients, ring", 80, "layers", partial(llama, "--grad --cp 4 --cp-mode ring")
        ),
        Case("DeepSeek-V3.2, gradients, shared weights", 61, "layers", partial(deepseek, shared)),
        Case("Graph: a chain of layers", 3000, "nodes", chain),
        Case("Graph: one pointwise chain", 3000, "nodes", pointwise),
        Case("Graph: an input and an output for each node", 3000, "nodes", plan_fan),
        Case("Graph: the same, run by `check`", 1000, "nodes", run_fan),
        Case("Prompt: prose", 500, "kB", partial(prompt, prose)),
        Case("Prompt: one word", 500, "kB", partial(prompt, word)),
        Case("Prompt: spaces", 500, "kB", partial(prompt, repeated(" "))),
        Case("Prompt: combining marks", 500, "kB", partial(prompt, repeated("\u0301\u0323"))),
        Case("Prompt: unfinished special tokens", 500, "kB", partial(prompt, repeated("<|im_"))),
        Case("Prompt: generating, with a window of 256", 4000, "tokens", generate),
        Case("Pack: JSON Lines", 30_000, "documents", pack_lines),
        Case("Pack: prose", 3000, "kB", partial(pack_text, prose)),
        Case("Pack: one word", 1000, "kB", partial(pack_text, word)),
        Case("Open, shuffle and train a step", 30_000, "documents", partial(load, weft)),
    ]


def measure(weft: str, arguments: str, folder: Path) -> tuple[float, float]:
    """Seconds of CPU time and megabytes. GNU time keeps this script's memory out of the peak."""
    done = subprocess.run(
        ["time", "-f", "%U %S %M", weft, *arguments.split()],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
    )
    if done.returncode:
        raise SystemExit(f"weft {arguments}\n{done.stderr}")
    user, system, kibibytes = map(float, done.stderr.split()[-3:])
    return user + system, kibibytes * 1024 / 1e6


def run(weft: str, case: Case, size: int) -> tuple[float, float]:
    """In a new folder, because training saves its shuffled order beside the data."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tokenizer.json").symlink_to(TOKENIZER)
        return measure(weft, case.prepare(folder, size), folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, default=ROOT / "build" / "weft")
    parser.add_argument("--only", default="", help="the cases whose name contains this")
    parser.add_argument("--repeats", type=int, default=3, help="runs, of which the fastest counts")
    args = parser.parse_args()
    weft = str(args.weft.resolve())
    print("| Case | Usual size | CPU s | At ten times | Peak MB | At ten times |")
    print("|---|---|--:|--:|--:|--:|")
    for case in (case for case in cases(weft) if args.only in case.name):
        (seconds, peak), (more_seconds, higher_peak) = (
            min(run(weft, case, size) for _ in range(args.repeats))
            for size in (case.size, 10 * case.size)
        )
        print(
            f"| {case.name} | {case.size:,} {case.unit} | {seconds:.2f} | {more_seconds:.2f} "
            f"| {peak:.0f} | {higher_peak:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
