#!/usr/bin/env python3
"""Measure a training step beside transformers with fused AdamW, in f32 on the same cores.

Each side trains in a process of its own, whose peak memory GNU time reports, and the two take
turns. Then transformers loads what weft saved. Needs torch, transformers and GNU time.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

STEPS, RATE = 4, 1e-4


class Run(NamedTuple):
    losses: list[float]
    seconds: float  # The median of the steps after the first.
    megabytes: float


def load(folder: Path) -> Any:
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def train_peer(folder: Path, batch: Path) -> None:
    model, ids = load(folder), load_file(batch)["input_ids"]
    optimizer = torch.optim.AdamW(
        model.parameters(), RATE, betas=(0.9, 0.95), weight_decay=0, fused=True
    )
    for _ in range(STEPS):
        begin = time.perf_counter()
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"loss": loss.item(), "seconds": time.perf_counter() - begin}))


def measure(command: list[str]) -> Run:
    done = subprocess.run(["time", "-f", "%M", *command], capture_output=True, check=True)
    steps = [line for line in map(json.loads, done.stdout.splitlines()) if "loss" in line]
    return Run(
        [step["loss"] for step in steps],
        statistics.median(step["seconds"] for step in steps[1:]),
        int(done.stderr.split()[-1]) * 1024 / 1e6,
    )


def write_batch(path: Path, tokens: int) -> None:
    rng = torch.Generator().manual_seed(0)
    save_file({"input_ids": torch.randint(1000, (1, tokens), generator=rng)}, path)


def compare(ours: list[str], theirs: list[str], rounds: int) -> bool:
    pairs = [(measure(ours), measure(theirs)) for _ in range(rounds)]
    for name, runs in zip(("weft", "transformers"), zip(*pairs, strict=True), strict=True):
        print(
            f"{name}: {statistics.median(run.seconds for run in runs):.2f} s a step, "
            f"peak {max(run.megabytes for run in runs):.0f} MB, losses {runs[0].losses}"
        )
    ratios = [peer.seconds / own.seconds for own, peer in pairs]
    print(f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
    return all(abs(a - b) < 1e-3 for a, b in zip(*(run.losses for run in pairs[0]), strict=True))


@torch.inference_mode()
def saved_logits_agree(weft: str, saved: Path, batch: Path) -> bool:
    scores = saved / "scores"
    command = [weft, "run", str(saved), "--inputs", str(batch), "--output", str(scores)]
    subprocess.run([*command, "--device", "cpu"], check=True)
    theirs = load(saved)(load_file(batch)["input_ids"]).logits
    error = float((load_file(scores)["logits"] - theirs).abs().max())
    print(f"the saved model's logits differ by at most {error:.1e}")
    return error < 5e-3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", default="build/weft")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--long-tokens", type=int, default=4096, help="for weft with --recompute")
    parser.add_argument("--peer-on", type=Path, help="only train transformers, on this batch")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    folder = Path(args.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(args.model, allow_patterns=["*.json", "*.safetensors"]))
    if args.peer_on:
        train_peer(folder, args.peer_on)
        return 0

    with tempfile.TemporaryDirectory() as scratch:
        batch, saved = Path(scratch) / "batch", Path(scratch) / "saved"
        threads = ["--threads", str(args.threads)]
        ours = [args.weft, "train", str(folder), "--batch", str(batch), *threads, "--json"]
        ours += ["--device", "cpu", "--strict", "--lr", str(RATE), "--schedule", "constant"]
        theirs = [sys.executable, __file__, "--model", str(folder), "--peer-on", str(batch)]
        write_batch(batch, args.tokens)
        agree = compare([*ours, "--steps", str(STEPS)], [*theirs, *threads], args.rounds)
        write_batch(batch, args.long_tokens)
        long = measure([*ours, "--steps", "2", "--recompute", "--out", str(saved)])
        print(f"{args.long_tokens} tokens: {long.seconds:.1f} s, peak {long.megabytes:.0f} MB")
        write_batch(batch, args.tokens)
        agree &= saved_logits_agree(args.weft, saved, batch)
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
