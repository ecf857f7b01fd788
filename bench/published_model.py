#!/usr/bin/env python3
"""Check a published model against transformers in f32, and measure weft's start-up and memory.

Both must give the same greedy tokens and perplexity. Needs torch, transformers and GNU time.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

PROMPT = "The three most important ideas in computer science are"
PREFILL_TOKENS, NEW_TOKENS, SCORED_TOKENS = 512, 64, 4096
GREEDY = ["--greedy", "--repetition-penalty", "1", "--max-new-tokens", str(NEW_TOKENS)]


@dataclass
class Weft:
    binary: str
    model: str
    threads: int

    def command(self, name: str, *options: str) -> list[str]:
        device = ["--device", "cpu", "--dtype", "f32", "--threads", str(self.threads), "--strict"]
        return [self.binary, name, self.model, *device, *options]

    def ask(self, name: str, *options: str) -> Any:
        return json.loads(subprocess.check_output(self.command(name, "--json", *options)))

    def first_token_seconds(self, cache: str) -> float:
        """From starting the process to the first byte of text."""
        command = self.command("generate", "--prompt", PROMPT, "--max-new-tokens", "8")
        environment = {**os.environ, "WEFT_CACHE_DIR": cache}
        begin = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            assert process.stdout
            process.stdout.read(1)
            seconds = time.perf_counter() - begin
            process.stdout.read()
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return seconds

    def peak_megabytes(self, cache: str) -> float:
        """Of a long prompt and its continuation. GNU time keeps this process's memory out of it."""
        prompt = " ".join([PROMPT] * (PREFILL_TOKENS // len(PROMPT.split()) + 1))
        command = self.command("generate", "--prompt", prompt, "--ignore-eos", *GREEDY)
        done = subprocess.run(
            ["time", "-f", "%M", *command],
            env={**os.environ, "WEFT_CACHE_DIR": cache},
            capture_output=True,
            check=True,
        )
        return int(done.stderr.split()[-1]) * 1024 / 1e6


def greedy(model: Any, ids: list[int], count: int) -> list[int]:
    new: list[int] = []
    feed, cache = ids, transformers.DynamicCache(config=model.config)
    for _ in range(count):
        logits = model(torch.tensor([feed]), cache=cache, logits_to_keep=1).logits
        feed = [int(logits[0, -1].argmax())]
        new += feed
    return new


def perplexities_agree(weft: Weft, model: Any, folder: Path, text: Path) -> bool:
    """Within 0.1%. Each side tokenizes the text itself."""
    count = min(SCORED_TOKENS, model.config.max_position_embeddings)
    ours = weft.ask("eval", "--text", str(text), "--max-tokens", str(count))["perplexity"]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = torch.tensor([tokenizer.encode(text.read_text()).ids[:count]])
    theirs = math.exp(model(ids, labels=ids).loss)
    print(f"perplexity over {ids.numel()} tokens: weft {ours:.5f}, transformers {theirs:.5f}")
    return math.isclose(ours, theirs, rel_tol=1e-3)


def report_start_up(weft: Weft, folder: Path, rounds: int) -> None:
    cold, warm, peaks = [], [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(weft.first_token_seconds(cache))
            warm.append(weft.first_token_seconds(cache))
            peaks.append(weft.peak_megabytes(cache))
    for name, times in (("cold", cold), ("warm", warm)):
        print(
            f"first token, {name} kernel cache: {statistics.median(times):.2f} s "
            f"(at most {max(times):.2f})"
        )
    weights = sum(file.stat().st_size for file in folder.glob("*.safetensors")) / 1e6
    print(f"peak memory: {max(peaks):.0f} MB, with {weights:.0f} MB of weights")


@torch.inference_mode()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", default="build/weft")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    args = parser.parse_args()

    weft = Weft(args.weft, args.model, args.threads)
    options = ["--prompt", PROMPT, "--ignore-eos", *GREEDY]
    ours = weft.ask("generate", *options)["sequences"][0]
    folder = Path(args.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(args.model, allow_patterns=["config.json"]))
    torch.set_num_threads(args.threads)
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")

    theirs = greedy(model, ours["prompt_ids"], NEW_TOKENS)
    equal = sum(a == b for a, b in zip(ours["new_ids"], theirs, strict=True))
    print(f"greedy tokens: {equal} of {NEW_TOKENS} equal")
    if equal != NEW_TOKENS or not perplexities_agree(weft, model, folder, args.text):
        return 1
    report_start_up(weft, folder, args.rounds)
    return 0


if __name__ == "__main__":
    sys.exit(main())
