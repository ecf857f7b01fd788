"""Single layers for the GPU timings: their tensors, weft's nodes, the peers and the work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gpu_peers
import torch
from fusions import distinct, expert_layer, node
from gpu_contest import BF16_TOLERANCE, BYTES, FLOPS
from torch_weft import Tensors

PAGE_SIZE = 16
F32_TOLERANCE = 2e-5
FP8_TOLERANCE = 0.2  # The peers do not quantise, and E5M2 keeps two bits of a gradient.


@dataclass
class Layer:
    inputs: Tensors
    nodes: list[dict[str, Any]]
    outputs: Tensors  # Only their shapes and dtypes count.
    peers: Mapping[str, Callable[[Tensors], Tensors]]
    work: float
    unit: str = FLOPS
    backward_factor: float = 0  # Its work, as a multiple of the forward pass's.
    peer_inputs: Tensors = field(default_factory=dict)  # Where they differ from weft's.
    tolerance: float = BF16_TOLERANCE
    digest: Callable[[Tensors], Tensors] = lambda results: results


def random(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1) -> torch.Tensor:
    return (torch.randn(shape) * scale).to(dtype)


def room(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def one_node(op: str, inputs: Tensors, outputs: dict[str, str], **attrs: Any) -> list[Any]:
    return [node(op, {name: name for name in inputs}, outputs, **attrs)]


def sdpa_peers(causal: bool) -> dict[str, Callable[[Tensors], Tensors]]:
    backends = gpu_peers.SDPA_BACKENDS.items()
    return {name: partial(gpu_peers.sdpa, backend, causal) for name, backend in backends}


def product(rows: int, depth: int, features: int, dtype: torch.dtype = torch.bfloat16) -> Layer:
    inputs = {"x": random(rows, depth, dtype=dtype), "w": random(features, depth, dtype=dtype)}
    work, unit = (inputs["w"].nbytes, BYTES) if rows <= 16 else (2 * rows * depth * features, FLOPS)
    nodes, outputs = one_node("linear", inputs, {"y": "y"}), room(rows, features, dtype=dtype)
    layer = Layer(inputs, nodes, {"y": outputs}, {"cuBLAS": gpu_peers.linear}, work, unit)
    return replace(layer, tolerance=F32_TOLERANCE) if dtype == torch.float32 else layer


def causal(tokens: int, heads: int, kv_heads: int, width: int, fp8: str = "none") -> Layer:
    """The backward pass counts five products, however many a kernel makes."""
    inputs = {name: random(1, tokens, heads if name == "q" else kv_heads, width) for name in "qkv"}
    return Layer(
        inputs,
        one_node("attention", inputs, {"out": "y"}, causal=True, fp8=fp8),
        {"y": room(1, tokens, heads, width)},
        sdpa_peers(causal=True),
        work=2 * tokens * (tokens + 1) * heads * width,
        backward_factor=2.5,
        tolerance=BF16_TOLERANCE if fp8 == "none" else FP8_TOLERANCE,
    )


def decode(batch: int, keys: int, heads: int, kv_heads: int, width: int) -> Layer:
    """weft reads a paged cache, and PyTorch the same keys without pages."""
    whole = {name: random(batch, kv_heads, keys, width).transpose(1, 2) for name in "kv"}
    inputs = {
        name: tensor.reshape(-1, PAGE_SIZE, kv_heads, width).transpose(1, 2).contiguous()
        for name, tensor in whole.items()
    } | {
        "q": random(batch, 1, heads, width),
        "page_table": torch.arange(batch * keys // PAGE_SIZE, dtype=torch.int32).view(batch, -1),
        "positions": torch.full((batch, 1), keys - 1, dtype=torch.int32),
    }
    return Layer(
        inputs,
        one_node("paged_attention", inputs, {"out": "y"}),
        {"y": room(batch, 1, heads, width)},
        sdpa_peers(causal=False),
        work=inputs["k"].nbytes + inputs["v"].nbytes,
        unit=BYTES,
        peer_inputs=whole,
    )


def sparse_latent(queries: int, keys: int, top: int, heads: int, width: int, values: int) -> Layer:
    inputs = {
        "q": random(1, queries, heads, width),
        "k": random(1, keys, 1, width),
        "indices": distinct(queries, top, keys)[None],
    }
    return Layer(
        inputs,
        one_node("sparse_attention", inputs, {"out": "y"}, v_dim=values),
        {"y": room(1, queries, heads, values)},
        {"gather and cuBLAS": partial(gpu_peers.gathered_attention, values)},
        work=2 * queries * heads * top * (width + values),
        backward_factor=(3 * width + 2 * values) / (width + values),
    )


def best_scores(inputs: Tensors, results: Tensors) -> Tensors:
    """Rounding decides between keys that score alike, so the choices compare by their scores."""
    last = slice(-8, None)  # These queries fill all their slots.
    keys = inputs["k"][0, :, 0][results["indices"][0, last].long()]
    operands = inputs["q"][0, last], keys, inputs["weights"][0, last]
    recomputed = gpu_peers.indexer_scores(*(operand.float() for operand in operands))
    reported = results["scores"].sort().values.nan_to_num(torch.nan, torch.inf, neginf=0)
    return {"recomputed": recomputed.sort().values, "reported": reported}


def indexer(tokens: int, top: int, heads: int, width: int) -> Layer:
    inputs = {
        "q": random(1, tokens, heads, width),
        "k": random(1, tokens, 1, width),
        "weights": random(1, tokens, heads),
    }
    kinds = {"indices": torch.int32, "scores": torch.float32}
    return Layer(
        inputs,
        one_node("indexer", inputs, {name: name for name in kinds}, top_k=top),
        {name: room(1, tokens, top, dtype=dtype) for name, dtype in kinds.items()},
        {"cuBLAS and topk": partial(gpu_peers.indexer, top)},
        work=tokens * (tokens + 1) * heads * width,
        digest=partial(best_scores, inputs),
    )


def experts(tokens: int, width: int, count: int, hidden: int, top: int) -> Layer:
    inputs = {
        "x": random(tokens, width),
        "up": random(count, 2 * hidden, width, scale=width**-0.5),
        "down": random(count, width, hidden, scale=hidden**-0.5),
        "weights": torch.rand(tokens, top),
        "indices": distinct(tokens, top, count),
    }
    peers = {
        "torch._grouped_mm": partial(gpu_peers.experts, gpu_peers.grouped_mm),
        "cuBLAS per expert": partial(gpu_peers.experts, gpu_peers.product_per_expert),
    }
    work, outputs = 6 * tokens * top * width * hidden, {"y": room(tokens, width)}
    return Layer(inputs, expert_layer(count), outputs, peers, work, backward_factor=2)
