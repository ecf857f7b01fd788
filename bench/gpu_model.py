"""A whole Llama's decode step, from a token on the host to its logits there.

weft reads random weights from a checkpoint that is written for it, and PyTorch has the same.
"""

import json
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from gpu_contest import BYTES, Contest, Run, graphed
from gpu_layers import random
from gpu_peers import SDPA_BACKENDS, sdpa
from suite.weft_engine import WeftEngine
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend
from torch_weft import Tensors, Weft

ROPE_BASE, EPSILON = 5e5, 1e-5
TOLERANCE = 5e-2  # The layers' roundings to bf16 add up.
EMBEDDING = "model.embed_tokens.weight"


@dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    kv_heads: int
    head_width: int
    hidden: int
    vocabulary: int

    @property
    def width(self) -> int:
        return self.heads * self.head_width


def draw_weights(shape: Shape) -> Tensors:
    width, keys = shape.width, shape.kv_heads * shape.head_width
    sizes = {f"self_attn.{name}_proj": (width if name in "qo" else keys, width) for name in "qkvo"}
    sizes |= {f"mlp.{name}_proj": (shape.hidden, width) for name in ("gate", "up")}
    sizes["mlp.down_proj"] = width, shape.hidden
    weights = {EMBEDDING: random(shape.vocabulary, width, scale=width**-0.5)}
    norms = ["model.norm"]
    for prefix in (f"model.layers.{layer}." for layer in range(shape.layers)):
        norms += [prefix + "input_layernorm", prefix + "post_attention_layernorm"]
        for name, (rows, columns) in sizes.items():
            weights[f"{prefix}{name}.weight"] = random(rows, columns, scale=columns**-0.5)
    return weights | {f"{name}.weight": 1 + random(width, scale=0.1) for name in norms}


def write_checkpoint(folder: Path, shape: Shape, weights: Tensors) -> None:
    """By hand, since the card's host may have nothing but PyTorch."""
    config = {
        "model_type": "llama", "num_hidden_layers": shape.layers, "hidden_size": shape.width,
        "num_attention_heads": shape.heads, "num_key_value_heads": shape.kv_heads,
        "intermediate_size": shape.hidden, "vocab_size": shape.vocabulary,
        "tie_word_embeddings": True, "max_position_embeddings": 8192, "rope_theta": ROPE_BASE,
        "rms_norm_eps": EPSILON,
    }  # fmt: skip
    (folder / "config.json").write_text(json.dumps(config))
    index, end = {}, 0
    for name, tensor in weights.items():
        offsets = [end, end := end + tensor.nbytes]
        index[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": offsets}
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for tensor in weights.values():
            file.write(tensor.cpu().view(torch.int16).numpy().data)


class TorchLlama:
    """With joined projections, and a cache of a fixed length."""

    def __init__(self, shape: Shape, weights: Tensors, tokens: int) -> None:
        self.shape, self.weights = shape, weights
        self.cache = random(shape.layers, 2, 1, shape.kv_heads, tokens, shape.head_width)
        pairs = torch.arange(0, shape.head_width, 2) / shape.head_width
        angles = (torch.arange(tokens)[:, None] * ROPE_BASE**-pairs)[:, None]
        self.cos = torch.cat((angles.cos(), angles.cos()), -1).bfloat16()
        self.sin = torch.cat((-angles.sin(), angles.sin()), -1).bfloat16()
        layers = range(shape.layers)
        self.qkv = [self.joined(layer, "self_attn", "q", "k", "v") for layer in layers]
        self.gate_up = [self.joined(layer, "mlp", "gate", "up") for layer in layers]

    def joined(self, layer: int, part: str, *names: str) -> Tensor:
        return torch.cat([self.weight(layer, f"{part}.{name}_proj") for name in names])

    def weight(self, layer: int, name: str) -> Tensor:
        return self.weights[f"model.layers.{layer}.{name}.weight"]

    def norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, [self.shape.width], weight, EPSILON)

    def attend(self, layer: int, x: Tensor, at: slice, backend: SDPBackend) -> Tensor:
        heads, kv_heads, width = self.shape.heads, self.shape.kv_heads, self.shape.head_width
        projected = (x @ self.qkv[layer].T).view(len(x), -1, width)
        qk, v = projected.split([heads + kv_heads, kv_heads], 1)
        qk = torch.addcmul(qk * self.cos[at], qk.roll(width // 2, -1), self.sin[at])
        keys, values = self.cache[layer].transpose(2, 3)
        keys[0, at], values[0, at] = qk[:, heads:], v
        given = {"q": qk[None, :, :heads], "k": keys[:, : at.stop], "v": values[:, : at.stop]}
        return sdpa(backend, len(x) > 1, given)["y"].reshape(len(x), -1)

    def read(self, ids: Tensor, first: int, backend: SDPBackend) -> Tensors:
        """Either a prompt from the start, or one token."""
        x, at = self.weights[EMBEDDING][ids], slice(first, first + len(ids))
        for layer in range(self.shape.layers):
            normed = self.norm(x, self.weight(layer, "input_layernorm"))
            attended = self.attend(layer, normed, at, backend)
            x = x.addmm(attended, self.weight(layer, "self_attn.o_proj").T)
            normed = self.norm(x, self.weight(layer, "post_attention_layernorm"))
            gates, ups = (normed @ self.gate_up[layer].T).chunk(2, -1)
            x = x.addmm(functional.silu(gates) * ups, self.weight(layer, "mlp.down_proj").T)
        last = self.norm(x[-1:], self.weights["model.norm.weight"])
        return {"logits": (last @ self.weights[EMBEDDING].T).float()}


def torch_side(model: TorchLlama, ids: Tensor, steps: int, backend: SDPBackend, graph: bool) -> Run:
    token = ids[-1:].to(torch.get_default_device())
    model.read(ids[:-1].to(token.device), 0, backend)
    step: Run = partial(model.read, token, len(ids) - 1, backend)
    step = graphed(step) if graph else step

    def run() -> Tensors:
        for _ in range(steps):
            token.copy_(ids[-1:])
            logits = step()["logits"].cpu()
        return {"logits": logits}

    return run


def weft_side(engine: WeftEngine, ids: Tensor, steps: int) -> Run:
    prompt, token = ids[None, :-1], ids[None, -1:].int()
    engine.start(1, len(ids))
    engine.read(prompt)

    def run() -> Tensors:
        for _ in range(steps):
            engine.truncate(prompt.shape[1])
            logits = engine.read(token)
        return {"logits": logits}

    return run


def model_contest(
    shape: Shape, tokens: int, steps: int, wefts: Mapping[str, Weft], opened: ExitStack
) -> Contest:
    """Each step reads the last of `tokens` again. The work is reading the weights and the cache."""
    weights = draw_weights(shape)
    folder = Path(opened.enter_context(tempfile.TemporaryDirectory()))
    write_checkpoint(folder, shape, weights)
    ids = torch.randint(shape.vocabulary, (tokens,), device="cpu")
    ours = {
        name: weft_side(opened.enter_context(closing(WeftEngine(weft, folder))), ids, steps)
        for name, weft in wefts.items()
    }
    model = TorchLlama(shape, weights, tokens)
    peers = {
        name + suffix: partial(torch_side, model, ids, steps, backend, bool(suffix))
        for name, backend in SDPA_BACKENDS.items()
        for suffix in ("", ", graphed")
    }
    work = model.cache.nbytes + sum(tensor.nbytes for tensor in weights.values())
    return Contest(ours, peers, work, BYTES, steps, TOLERANCE)
