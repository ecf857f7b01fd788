"""Times weft's CUDA kernels beside PyTorch's, on the same tensors, and checks that they agree.

Each round runs several copies of a workload, on different tensors so that none stays in the L2
cache, and then waits. The two libraries take turns, and both are timed on the host's clock.
"""

import argparse
import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional
from torch_weft import GRADIENT, Plan, Tensors, Weft

PAGE_SIZE = 16
TOLERANCE = {torch.bfloat16: 2e-2, torch.float32: 2e-5}


@dataclass
class Workload:
    op: str
    inputs: Tensors
    peer: Callable[[], torch.Tensor]
    work: float
    unit: str  # Of work / 1e12 per second.
    attrs: dict[str, object] = field(default_factory=dict)
    seed: torch.Tensor | None = None  # With one, the gradients of all inputs are results too.

    def run_peer(self) -> Tensors:
        result = self.peer()
        if self.seed is None:
            return {"result": result}
        gradients = torch.autograd.grad(result, list(self.inputs.values()), self.seed)
        names = [GRADIENT + port for port in self.inputs]
        return {"result": result.detach()} | dict(zip(names, gradients, strict=True))


@dataclass
class Result:
    name: str
    weft_us: float
    torch_us: float
    work: float
    unit: str
    error: float
    agrees: bool


def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape).to(dtype)


def product(rows: int, depth: int, features: int, dtype: torch.dtype = torch.bfloat16) -> Workload:
    x, w = random(rows, depth, dtype=dtype), random(features, depth, dtype=dtype)
    work, unit = (w.nbytes, "TB/s") if rows <= 16 else (2 * rows * depth * features, "TFLOP/s")
    return Workload("linear", {"x": x, "w": w}, partial(functional.linear, x, w), work, unit)


def sdpa(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    out = functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)
    return out.transpose(1, 2)


def prefill(tokens: int, heads: int, kv_heads: int, width: int) -> Workload:
    q = random(1, tokens, heads, width)
    k, v = random(1, tokens, kv_heads, width), random(1, tokens, kv_heads, width)
    flops = 2 * tokens * (tokens + 1) * heads * width
    peer = partial(sdpa, q, k, v, True)
    inputs = {"q": q, "k": k, "v": v}
    return Workload("attention", inputs, peer, flops, "TFLOP/s", {"causal": True})


def training(tokens: int, heads: int, kv_heads: int, width: int) -> Workload:
    """Forward and backward. The work counts five backward products, of weft's seven."""
    forward = prefill(tokens, heads, kv_heads, width)
    for tensor in forward.inputs.values():
        tensor.requires_grad_()
    return replace(forward, work=3.5 * forward.work, seed=random(1, tokens, heads, width))


def decode(batch: int, keys: int, heads: int, kv_heads: int, width: int) -> Workload:
    """weft reads a paged cache, and PyTorch the same keys without pages."""
    q = random(batch, 1, heads, width)
    k, v = random(batch, keys, kv_heads, width), random(batch, keys, kv_heads, width)

    def paged(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.view(-1, PAGE_SIZE, kv_heads, width).transpose(1, 2).contiguous()

    inputs = {
        "q": q,
        "k": paged(k),
        "v": paged(v),
        "page_table": torch.arange(batch * keys // PAGE_SIZE, dtype=torch.int32).view(batch, -1),
        "positions": torch.full((batch, 1), keys - 1, dtype=torch.int32),
    }
    peer = partial(sdpa, q, k, v, False)
    return Workload("paged_attention", inputs, peer, k.nbytes + v.nbytes, "TB/s")


# A name, the copies in one round, and how to make one.
Entry = tuple[str, int, Callable[[], Workload]]

FULL_SIZE: list[Entry] = [
    ("GEMM 8192x8192x8192", 2, partial(product, 8192, 8192, 8192)),
    ("GEMM 4096x4096x14336", 4, partial(product, 4096, 4096, 14336)),
    ("GEMM 2048x768x50257", 4, partial(product, 2048, 768, 50257)),
    ("GEMM 128x4096x4096", 32, partial(product, 128, 4096, 4096)),
    ("GEMM f32 4096x4096x4096", 2, partial(product, 4096, 4096, 4096, torch.float32)),
    ("GEMV 1x4096x14336", 32, partial(product, 1, 4096, 14336)),
    ("GEMV 16x14336x4096", 32, partial(product, 16, 14336, 4096)),
    ("causal 16384, 32/8 heads of 128", 2, partial(prefill, 16384, 32, 8, 128)),
    ("causal 4096, 32/32 heads of 64", 8, partial(prefill, 4096, 32, 32, 64)),
    ("fwd+bwd 16384, 32/8 heads of 128", 1, partial(training, 16384, 32, 8, 128)),
    ("fwd+bwd 4096, 32/32 heads of 64", 4, partial(training, 4096, 32, 32, 64)),
    ("fwd+bwd 8192, 8/1 heads of 128", 4, partial(training, 8192, 8, 1, 128)),
    ("decode 1x32768, 32/8 heads of 128", 16, partial(decode, 1, 32768, 32, 8, 128)),
    ("decode 32x4096, 32/8 heads of 128", 4, partial(decode, 32, 4096, 32, 8, 128)),
]

TINY: list[Entry] = [
    ("GEMM 70x64x72", 2, partial(product, 70, 64, 72)),
    ("GEMM f32 40x32x24", 2, partial(product, 40, 32, 24, torch.float32)),
    ("GEMV 1x64x48", 2, partial(product, 1, 64, 48)),
    ("causal 48, 4/2 heads of 32", 2, partial(prefill, 48, 4, 2, 32)),
    ("fwd+bwd 48, 4/2 heads of 32", 2, partial(training, 48, 4, 2, 32)),
    ("decode 2x160, 4/2 heads of 32", 2, partial(decode, 2, 160, 4, 2, 32)),
]


def compile_copies(weft: Weft, copies: list[Workload], outputs: list[Tensors]) -> Plan:
    nodes: list[object] = []
    inputs: dict[str, torch.Tensor] = {}
    results: dict[str, torch.Tensor] = {}
    for index, copy in enumerate(copies):
        inputs |= {f"{port}{index}": tensor for port, tensor in copy.inputs.items()}
        if copy.seed is not None:
            inputs[f"{GRADIENT}result{index}"] = copy.seed
        results |= {f"{name}{index}": tensor for name, tensor in outputs[index].items()}
        nodes.append(
            {
                "op": copy.op,
                "inputs": {port: f"{port}{index}" for port in copy.inputs},
                "attrs": copy.attrs,
                "outputs": {"y" if copy.op == "linear" else "out": f"result{index}"},
            }
        )
    return Plan(weft, nodes, inputs, results)


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def relative_error(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
    return (ours.float() - theirs.float()).norm() / theirs.float().norm()


def measure(weft: Weft, entry: Entry, rounds: int) -> Result:
    name, count, make = entry
    copies = [make() for _ in range(count)]
    expected = copies[-1].run_peer()
    result = expected["result"]
    outputs: list[Tensors] = [
        {key: torch.full(like.shape, torch.nan, dtype=like.dtype) for key, like in expected.items()}
        for _ in copies
    ]

    def run_peer() -> None:
        for copy in copies:
            copy.run_peer()
        if result.is_cuda:
            torch.cuda.synchronize()

    run_peer()  # Also waits for the inputs, since weft has a stream of its own.
    with closing(compile_copies(weft, copies, outputs)) as plan:
        plan.run()
        times = [(seconds(plan.run), seconds(run_peer)) for _ in range(rounds)]
    ours, theirs = (statistics.median(side) / count * 1e6 for side in zip(*times, strict=True))
    errors = [relative_error(outputs[-1][key], tensor) for key, tensor in expected.items()]
    error = float(torch.stack(errors).max())  # Unlike Python's max, this keeps a NaN.
    agrees = error <= TOLERANCE[result.dtype]
    return Result(name, ours, theirs, copies[0].work, copies[0].unit, error, agrees)


def report(result: Result, simulated: bool) -> str:
    verdict = f"error {result.error:.0e}" + ("" if result.agrees else "  MISMATCH")
    if simulated:
        return f"{result.name:36} simulated, so not timed  {verdict}"
    ours, theirs = result.work / result.weft_us / 1e6, result.work / result.torch_us / 1e6
    return (
        f"{result.name:36} weft {result.weft_us:8.1f} us {ours:7.2f}  "
        f"PyTorch {result.torch_us:8.1f} us {theirs:7.2f} {result.unit:8}"
        f"speed ratio {ours / theirs:4.2f}  {verdict}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libweft.so")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--simulator", type=Path, help="rehearse on this stand-in libcuda.so.1")
    options = parser.parse_args()
    simulated = options.simulator is not None
    if simulated:
        ctypes.CDLL(str(options.simulator))
    elif torch.cuda.is_available():
        torch.set_default_device("cuda")
    else:
        sys.exit("gpu_timings: PyTorch finds no CUDA device")
    card = "simulator" if simulated else torch.cuda.get_device_name()
    print(f"{card}, PyTorch {torch.__version__}; bf16 unless named; rows x depth x features")

    torch.manual_seed(0)
    results = []
    with closing(Weft(options.library)) as weft:
        for entry in TINY if simulated else FULL_SIZE:
            results.append(measure(weft, entry, rounds=1 if simulated else 21))
            print(report(results[-1], simulated), flush=True)
    if options.json:
        document = {"card": card, "results": [asdict(result) for result in results]}
        options.json.write_text(json.dumps(document, indent=1))
    return 0 if all(result.agrees for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
