"""Single layers in f32, forward and with backward, beside PyTorch's fastest known forms."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial

import fusions
import torch
from torch.nn import functional
from torch_weft import GRADIENT, Plan, Tensors

from suite.contest import Contest, Side
from suite.setting import Setting

GATHERED_QUERIES = 8  # At a time, so that their keys stay in the cache.

compile_once = cache(torch.compile)  # Wrapping a function must not be timed.


@dataclass
class Layer:
    title: str
    make: Callable[[], fusions.Workload]
    peer: str
    compute: Callable[..., torch.Tensor]  # It takes the tensors by name.
    flops: float  # Of the forward pass.
    backward_factor: float


def causal(tokens: int, heads: int, width: int) -> fusions.Workload:
    tensors = {name: fusions.normal(1, tokens, heads, width) for name in ("q", "k", "v", "grad.y")}
    return tensors, [fusions.node("attention", {n: n for n in "qkv"}, {"out": "y"}, causal=True)]


def sdpa(compiled: bool, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    attend = functional.scaled_dot_product_attention
    attend = compile_once(attend) if compiled else attend
    return attend(*(x.transpose(1, 2) for x in (q, k, v)), is_causal=True).transpose(1, 2)


def attend_to_gathered(
    q: torch.Tensor, keys: torch.Tensor, sink_logits: torch.Tensor, sink_v: torch.Tensor
) -> torch.Tensor:
    slots = keys.shape[1]
    weights = torch.cat((q @ keys.mT, sink_logits), -1).softmax(-1)
    return weights[..., :slots] @ keys[..., : sink_v.shape[-1]] + weights[..., slots:] @ sink_v


def chunked_gather(compiled: bool, **given: torch.Tensor) -> torch.Tensor:
    attend = compile_once(attend_to_gathered) if compiled else attend_to_gathered
    q, k = given["q"][0] * given["q"].shape[-1] ** -0.5, given["k"][0, :, 0]
    sink_logits, sink_v = q @ given["sink_k"][:, 0].T, given["sink_v"][:, 0]
    chunks = (x.split(GATHERED_QUERIES) for x in (q, given["indices"][0], sink_logits))
    return torch.cat(
        [
            attend(own, functional.embedding(slots, k), logits, sink_v)
            for own, slots, logits in zip(*chunks, strict=True)
        ]
    )[None]


def expert(rows: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    gates, ups = (rows @ up.T).chunk(2, -1)
    return (functional.silu(gates) * ups) @ down.T


def sorted_rows(compiled: bool, **given: torch.Tensor) -> torch.Tensor:
    apply = compile_once(expert, dynamic=True) if compiled else expert
    x, chosen = given["x"], given["indices"].flatten()
    order = chosen.argsort(stable=True)
    tokens = order // given["indices"].shape[1]
    groups = x.index_select(0, tokens).split(chosen.bincount(minlength=len(given["up"])).tolist())
    parts = zip(groups, given["up"].unbind(), given["down"].unbind(), strict=True)
    results = torch.cat([apply(*part) for part in parts]) * given["weights"].flatten()[order, None]
    return torch.zeros_like(x).index_add_(0, tokens, results)


LAYERS = [
    Layer("Causal attention", partial(causal, 4096, 8, 64), "SDPA", sdpa,
          4 * 8 * 64 * 4096 * 4096 / 2, 3.5),
    Layer("Sink-plus-sparse", fusions.sink_sparse, "chunked gather", chunked_gather,
          2 * 1024 * 16 * (256 + 16) * (576 + 512), 1 + (3 * 576 + 2 * 512) / (576 + 512)),
    Layer("Expert layer", partial(fusions.experts, 1024, 32, 512, 4), "sorted rows", sorted_rows,
          2 * 1024 * 4 * 3 * 512 * 1024, 3),
]  # fmt: skip


def run_peer(
    layer: Layer, compiled: bool, tensors: Tensors, varying: list[str]
) -> list[torch.Tensor]:
    given = {
        name: tensor.detach().requires_grad_(name in varying)
        for name, tensor in tensors.items()
        if not name.startswith(GRADIENT)
    }
    y = layer.compute(compiled, **given)
    wanted = [given[name] for name in varying]
    return [y.detach(), *(torch.autograd.grad(y, wanted, tensors["grad.y"]) if wanted else ())]


def run_weft(plan: Plan, outputs: Tensors) -> list[torch.Tensor]:
    plan.run()
    return list(outputs.values())


def contests(setting: Setting) -> Iterator[Contest]:
    for layer, backward in ((layer, backward) for layer in LAYERS for backward in (False, True)):
        title = f"{layer.title}, {'with backward' if backward else 'forward'}"
        if not setting.wants(title):
            continue
        torch.manual_seed(0)
        tensors, nodes = layer.make()
        inputs, outputs = fusions.ports_of(tensors, backward)
        varying = [name.removeprefix(GRADIENT) for name in outputs if name != "y"]
        with closing(Plan(setting.weft, nodes, inputs, outputs)) as plan:
            sides = [Side("weft", partial(run_weft, plan, outputs))]
            for peer, name in ("eager", layer.peer), ("compiled", f"{layer.peer}, compiled"):
                if peer in setting.peers:
                    run = partial(run_peer, layer, peer == "compiled", tensors, varying)
                    sides.append(Side(name, run, tolerance=1e-4))
            yield Contest(title, sides, layer.flops * (layer.backward_factor if backward else 1))
