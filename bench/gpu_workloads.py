"""The rows of the GPU timings: each at its full size, and at one that the simulator can run."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from gpu_contest import Contest
from gpu_layers import Layer, causal, decode, experts, indexer, product, sparse_latent
from gpu_model import Shape, model_contest
from gpu_sides import layer_contest
from torch_weft import Weft

# Each is a context's options. The first is weft as it comes.
VARIANTS: dict[str, dict[str, Any]] = {
    "checked": {"cuda_kernels": b"checked"},
    "newest": {"cuda_kernels": b"newest"},
    "portable": {"cuda_kernels": b"portable"},
    "no replay": {"cuda_kernels": b"checked", "no_replay": True},
}

# What others have published for H100-class cards. Nothing here measures these.
ATTENTION_MARK = "697 TFLOP/s (FlashAttention-4, H200)"
BACKWARD_MARK = "604 TFLOP/s (FlashAttention-4, H200)"
SPARSE_MARK = "640 TFLOP/s (FlashMLA)"
EXPERT_MARK = "about 600 TFLOP/s (SonicMoE)"
DECODE_MARK = "78% of memory bandwidth"

# From weft's contexts by name. What it opens ends with the stack.
MakeContest = Callable[[Mapping[str, Weft], ExitStack], Contest]


@dataclass
class Workload:
    title: str
    full: MakeContest
    tiny: MakeContest
    mark: str = ""
    variants: tuple[str, ...] = ("checked", "newest", "portable")


def layer(
    title: str,
    make: Callable[..., Layer],
    sizes: tuple[tuple[int, ...], tuple[int, ...]],
    repeats: int,
    mark: str = "",
    backward: bool = False,
) -> Workload:
    full, tiny = (
        partial(layer_contest, partial(make, *size), count, backward)
        for size, count in zip(sizes, (repeats, min(repeats, 2)), strict=True)
    )
    return Workload(title + (", backward" if backward else ""), full, tiny, mark)


def both_passes(
    title: str,
    make: Callable[..., Layer],
    sizes: tuple[tuple[int, ...], tuple[int, ...]],
    repeats: int,
    marks: tuple[str, str] = ("", ""),
) -> list[Workload]:
    return [layer(title, make, sizes, repeats, marks[back], back) for back in (False, True)]


TINY_GEMM, TINY_GEMV = (70, 64, 72), (1, 64, 48)
TINY_DECODE, LONG_ATTENTION = (2, 160, 4, 2, 32), ((16384, 16, 16, 128), (72, 2, 2, 128))

WORKLOADS = [
    *both_passes("causal 16384, 16 heads of 128", causal, LONG_ATTENTION, 2,
                 (ATTENTION_MARK, BACKWARD_MARK)),
    *both_passes("causal 16384, 16 heads of 128, FP8", partial(causal, fp8="current"),
                 LONG_ATTENTION, 2),
    *both_passes("causal 4096, 64/8 heads of 64", causal, ((4096, 64, 8, 64), (48, 4, 2, 64)), 4),
    *both_passes("sparse latent 2048, top 2048 of 8192, 128 heads of 576/512", sparse_latent,
                 ((2048, 8192, 2048, 128, 576, 512), (3, 40, 24, 16, 96, 64)), 1,
                 (SPARSE_MARK, "")),
    layer("indexer 16384, top 2048, 64 heads of 128", indexer,
          ((16384, 2048, 64, 128), (40, 16, 4, 32)), 1),
    *both_passes("experts 16384x2048, top 8 of 128 of 768", experts,
                 ((16384, 2048, 128, 768, 8), (40, 64, 4, 32, 2)), 1, (EXPERT_MARK, "")),
    layer("GEMM 8192x8192x8192", product, ((8192, 8192, 8192), TINY_GEMM), 2),
    layer("GEMM 4096x4096x14336", product, ((4096, 4096, 14336), TINY_GEMM), 4),
    layer("GEMM 2048x768x50257", product, ((2048, 768, 50257), (70, 64, 73)), 4),
    layer("GEMM 128x4096x4096", product, ((128, 4096, 4096), TINY_GEMM), 32),
    layer("GEMM 4096x4096x4096, f32", partial(product, dtype=torch.float32),
          ((4096, 4096, 4096), TINY_GEMM), 2),
    layer("GEMV 1x4096x14336", product, ((1, 4096, 14336), TINY_GEMV), 32),
    layer("GEMV 16x14336x4096", product, ((16, 14336, 4096), TINY_GEMV), 32),
    layer("decode 1x32768, 32/8 heads of 128", decode, ((1, 32768, 32, 8, 128), TINY_DECODE), 16,
          DECODE_MARK),
    layer("decode 32x4096, 32/8 heads of 128", decode, ((32, 4096, 32, 8, 128), TINY_DECODE), 4,
          DECODE_MARK),
    Workload("decode step of Llama 3.2 3B's shape, after 1024",
             partial(model_contest, Shape(28, 24, 8, 128, 8192, 128256), 1025, 16),
             partial(model_contest, Shape(2, 4, 2, 16, 96, 80), 9, 2),
             DECODE_MARK, ("checked", "no replay")),
]  # fmt: skip
