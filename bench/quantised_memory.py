#!/usr/bin/env python3
"""The peak resident memory of quantised models on the CPU, against 1.3 times the file plus 150 MB.

    bench/quantised_memory.py [--weft build/weft] [--megabytes 600]

It writes a gpt-oss checkpoint in MXFP4 and a DeepSeek-V3 one in block FP8, of random codes, to a
temporary folder. Each generates with an empty kernel cache, with a full one, and on two ranks.
"""

import argparse
import math
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from patterned_checkpoint import (
    EXPERTS,
    HEADS,
    VOCABULARY,
    WIDTH,
    Stored,
    gain,
    plain,
    rng,
    write_checkpoint,
)

EXPERT_WIDTH, BLOCK = 512, 128
PROMPT_TOKENS, NEW_TOKENS = 128, 8
NIBBLES = rng.randbytes(65521)
FP8_CODES = bytes(code & 0xF7 for code in NIBBLES)  # No NaN.


def biased(name: str, rows: int, columns: int) -> Iterator[Stored]:
    yield plain(f"{name}.weight", rows, columns)
    yield plain(f"{name}.bias", rows)


def mxfp4(name: str, rows: int, columns: int) -> Iterator[Stored]:
    yield Stored(f"{name}_blocks", "U8", (EXPERTS, rows, columns // 32, 16), NIBBLES)
    yield Stored(f"{name}_scales", "U8", (EXPERTS, rows, columns // 32), bytes([119, 120, 121]))
    yield plain(f"{name}_bias", EXPERTS, rows)


def fp8(name: str, rows: int, columns: int) -> Iterator[Stored]:
    blocks = (math.ceil(rows / BLOCK), math.ceil(columns / BLOCK))
    yield Stored(f"{name}.weight", "F8_E4M3", (rows, columns), FP8_CODES)
    yield Stored(f"{name}.weight_scale_inv", "F32", blocks, struct.pack("<2f", 3e-4, 5e-4))


def gpt_oss_layer() -> Iterator[Stored]:
    for name, rows in ("q", WIDTH), ("k", 128), ("v", 128), ("o", WIDTH):
        yield from biased(f"self_attn.{name}_proj", rows, WIDTH)
    yield plain("self_attn.sinks", HEADS)
    yield from biased("mlp.router", EXPERTS, WIDTH)
    yield from mxfp4("mlp.experts.gate_up_proj", 2 * WIDTH, WIDTH)
    yield from mxfp4("mlp.experts.down_proj", WIDTH, WIDTH)


def deepseek_layer() -> Iterator[Stored]:
    yield from fp8("self_attn.q_proj", HEADS * 192, WIDTH)
    yield from fp8("self_attn.kv_a_proj_with_mqa", 576, WIDTH)
    yield gain("self_attn.kv_a_layernorm", 512)
    yield from fp8("self_attn.kv_b_proj", HEADS * 256, 512)
    yield from fp8("self_attn.o_proj", WIDTH, HEADS * 128)
    yield plain("mlp.gate.weight", EXPERTS, WIDTH)
    yield plain("mlp.gate.e_score_correction_bias", EXPERTS)
    for expert in "shared_experts", *(f"experts.{index}" for index in range(EXPERTS)):
        yield from fp8(f"mlp.{expert}.gate_proj", EXPERT_WIDTH, WIDTH)
        yield from fp8(f"mlp.{expert}.up_proj", EXPERT_WIDTH, WIDTH)
        yield from fp8(f"mlp.{expert}.down_proj", WIDTH, EXPERT_WIDTH)


GPT_OSS = {
    "model_type": "gpt_oss", "head_dim": 64, "num_key_value_heads": 2, "sliding_window": 128,
    "intermediate_size": WIDTH, "num_local_experts": EXPERTS,
    "quantization_config": {"quant_method": "mxfp4"},
}  # fmt: skip
DEEPSEEK = {
    "model_type": "deepseek_v3", "num_key_value_heads": HEADS, "q_lora_rank": None,
    "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
    "first_k_dense_replace": 0, "intermediate_size": WIDTH, "moe_intermediate_size": EXPERT_WIDTH,
    "n_routed_experts": EXPERTS, "n_shared_experts": 1, "n_group": 4, "topk_group": 2,
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]},
}  # fmt: skip


def peak_megabytes(weft: str, folder: Path, ranks: int) -> float:
    ids = ",".join(str(rng.randrange(VOCABULARY)) for _ in range(PROMPT_TOKENS))
    command = [weft, "generate", str(folder), "--device", "cpu", "--strict", "--cp", str(ranks)]
    command += ["--ids", ids, "--max-new-tokens", str(NEW_TOKENS), "--ignore-eos", "--json"]
    environment = {**os.environ, "WEFT_CACHE_DIR": str(folder / "kernels")}
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("weft generate failed")
    return usage.ru_maxrss * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--weft", default="build/weft")
    parser.add_argument("--megabytes", type=float, default=600, help="the least size of a file")
    args = parser.parse_args()
    within = True
    print("encoding   file MB  bound MB  peak MB: cold cache  warm cache  two ranks")
    for name, config, layer in ("MXFP4", GPT_OSS, gpt_oss_layer), ("FP8", DEEPSEEK, deepseek_layer):
        with tempfile.TemporaryDirectory() as folder:
            size = write_checkpoint(Path(folder), config, layer, args.megabytes)
            cold, warm, two = (peak_megabytes(args.weft, Path(folder), n) for n in (1, 1, 2))
        bound = 1.3 * size + 150
        print(f"{name:8} {size:9.0f} {bound:9.0f} {cold:20.0f} {warm:11.0f} {two:10.0f}")
        within &= max(cold, warm, two) < bound
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
