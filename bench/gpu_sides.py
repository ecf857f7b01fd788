"""Makes a contest of a layer's forward or backward pass.

A turn runs several copies of the layer, on different tensors so that none stays in the L2 cache.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import torch
from gpu_contest import BYTES, Contest, Run, graphed, wait
from gpu_layers import Layer
from torch_weft import GRADIENT, Plan, Tensors, Weft

Form = Callable[[Tensors], Tensors]


def numbered(named: Mapping[str, Any], index: int) -> dict[str, Any]:
    return {f"{name}.{index}": value for name, value in named.items()}


def numbered_node(node: dict[str, Any], index: int) -> dict[str, Any]:
    return node | {
        side: {port: f"{value}.{index}" for port, value in node[side].items()}
        for side in ("inputs", "outputs")
    }


def varying(layer: Layer) -> Tensors:
    return {name: tensor for name, tensor in layer.inputs.items() if tensor.is_floating_point()}


def unwritten(like: torch.Tensor) -> torch.Tensor:
    return torch.full(like.shape, torch.nan if like.is_floating_point() else 0, dtype=like.dtype)


def weft_side(weft: Weft, copies: list[Layer], seed: torch.Tensor | None, plans: ExitStack) -> Run:
    nodes: list[object] = []
    inputs: dict[str, torch.Tensor] = {}
    outputs: dict[str, torch.Tensor] = {}
    for index, copy in enumerate(copies):
        results = {name: unwritten(like) for name, like in copy.outputs.items()}
        if seed is not None:
            results |= {GRADIENT + name: unwritten(like) for name, like in varying(copy).items()}
            inputs |= numbered({GRADIENT + "y": seed}, index)
        nodes += [numbered_node(node, index) for node in copy.nodes]
        inputs |= numbered(copy.inputs, index)
        outputs |= numbered(results, index)
    plan = plans.enter_context(closing(Plan(weft, nodes, inputs, outputs)))
    wait()  # weft's stream is its own.
    call = plan.run if seed is None else plan.forward()

    def run() -> Tensors:
        call()
        return results

    return run


def forward_peer(form: Form, copies: list[Layer]) -> Run:
    inputs = [{**copy.inputs, **copy.peer_inputs} for copy in copies]
    return lambda: [form(given) for given in inputs][-1]


def graphed_peer(form: Form, copies: list[Layer]) -> Run:
    return graphed(forward_peer(form, copies))


def backward_peer(form: Form, copies: list[Layer], seed: torch.Tensor) -> Run:
    leaves = [{n: t.detach().requires_grad_() for n, t in varying(copy).items()} for copy in copies]
    ys = [form({**copy.inputs, **own})["y"] for copy, own in zip(copies, leaves, strict=True)]

    def run() -> Tensors:
        for y, own in zip(ys, leaves, strict=True):
            found = torch.autograd.grad(y, list(own.values()), seed, retain_graph=True)
        return {GRADIENT + name: gradient for name, gradient in zip(own, found, strict=True)}

    return run


def layer_contest(
    make: Callable[[], Layer],
    repeats: int,
    backward: bool,
    wefts: Mapping[str, Weft],
    plans: ExitStack,
) -> Contest:
    copies = [make() for _ in range(repeats)]
    last = copies[-1]
    seed = torch.randn(last.outputs["y"].shape).to(last.outputs["y"].dtype) if backward else None
    peers: dict[str, Callable[[], Run]] = {}
    for name, form in last.peers.items():
        if seed is not None:
            peers[name] = partial(backward_peer, form, copies, seed)
            continue
        peers[name] = partial(forward_peer, form, copies)
        if last.unit == BYTES:  # These are short enough for launches to count.
            peers[f"{name}, graphed"] = partial(graphed_peer, form, copies)
    ours = {name: weft_side(weft, copies, seed, plans) for name, weft in wefts.items()}
    work = last.work * (last.backward_factor if backward else 1)
    return Contest(ours, peers, work, last.unit, repeats, last.tolerance, last.digest)
