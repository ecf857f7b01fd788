"""PyTorch's forms of the GPU workloads. Each takes weft's inputs by name, and gives its outputs."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_weft import Tensors

SDPA_BACKENDS = {"cuDNN SDPA": SDPBackend.CUDNN_ATTENTION, "flash SDPA": SDPBackend.FLASH_ATTENTION}
QUERIES_AT_ONCE = 256  # Enough to fill a card, with scores that fit in its memory.

# Multiplies sorted rows by their experts' matrices. The last argument is where each one's rows end.
GroupedProduct = Callable[[Tensor, Tensor, Tensor], Tensor]


def linear(given: Tensors) -> Tensors:
    return {"y": functional.linear(given["x"], given["w"])}


def sdpa(backend: SDPBackend, causal: bool, given: Tensors) -> Tensors:
    q, k, v = (given[name].transpose(1, 2) for name in "qkv")
    with sdpa_kernel(backend):
        out = functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)
    return {"y": out.transpose(1, 2)}


def gathered_attention(value_width: int, given: Tensors) -> Tensors:
    queries, latents = given["q"][0], given["k"][0, :, 0]
    scale, parts = queries.shape[-1] ** -0.5, []
    chunks = queries.split(QUERIES_AT_ONCE), given["indices"][0].split(QUERIES_AT_ONCE)
    for q, slots in zip(*chunks, strict=True):
        keys = functional.embedding(slots, latents)
        parts.append(((q * scale) @ keys.mT).softmax(-1) @ keys[..., :value_width])
    return {"y": torch.cat(parts)[None]}


def indexer_scores(q: Tensor, keys: Tensor, weights: Tensor) -> Tensor:
    return (weights[:, None] @ (q @ keys.mT).relu_())[:, 0]


def indexer(top: int, given: Tensors) -> Tensors:
    q, keys, weights = given["q"][0], given["k"][0, :, 0], given["weights"][0]
    positions, parts = torch.arange(len(q)), []
    for first in range(0, len(q), QUERIES_AT_ONCE):
        rows, seen = slice(first, first + QUERIES_AT_ONCE), max(first + QUERIES_AT_ONCE, top)
        scores = indexer_scores(q[rows], keys[:seen], weights[rows])
        scores.masked_fill_(positions[:seen] > positions[rows, None], -torch.inf)
        parts.append(scores.topk(top, sorted=False))
    values, indices = (torch.cat(part)[None] for part in zip(*parts, strict=True))
    return {"scores": values, "indices": indices}


def grouped_mm(rows: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    return torch._grouped_mm(rows, matrices.mT, offs=ends)


def product_per_expert(rows: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
    groups = rows.tensor_split(ends[:-1].tolist())
    return torch.cat([x @ w.T for x, w in zip(groups, matrices.unbind(), strict=True)])


def experts(multiply: GroupedProduct, given: Tensors) -> Tensors:
    x, indices = given["x"], given["indices"]
    chosen, order = indices.flatten().sort(stable=True)
    every_expert = torch.arange(len(given["up"]), dtype=chosen.dtype)
    ends = torch.searchsorted(chosen, every_expert, right=True, out_int32=True)
    rows = x.index_select(0, order // indices.shape[1])
    gates, ups = multiply(rows, given["up"], ends).chunk(2, -1)
    results = multiply(functional.silu(gates) * ups, given["down"], ends)
    by_token = results.index_select(0, order.argsort()).view(*indices.shape, -1)
    return {"y": (given["weights"].to(x.dtype)[:, None] @ by_token)[:, 0]}
