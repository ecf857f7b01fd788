"""Plans on fixed PyTorch tensors, for timing. The binding is that of examples/weft_torch.py."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import byref, c_char_p, c_int64, c_size_t
from functools import partial
from pathlib import Path
from typing import Any

import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from weft_torch import GRADIENT, KEEP_SAVED, Context, Handle, describe  # noqa: E402

DTYPE_NAMES = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int32: "i32",
}

Tensors = Mapping[str, torch.Tensor]


class PlanUsage(ctypes.Structure):
    """The start of weft_plan_usage."""

    _fields_ = (
        ("size", c_size_t),
        ("weight_bytes", c_int64),
        ("state_bytes", c_int64),
        ("activation_bytes", c_int64),
    )


class Weft(Context):
    """A context of one rank, on which a rollback is an error."""

    def __init__(
        self,
        library: Path,
        device: str = "cuda",
        threads: int = 0,
        without: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        super().__init__(
            library,
            device=device.encode(),
            threads=threads,
            disabled_passes=(c_char_p * len(without))(*(name.encode() for name in without)),
            disabled_pass_count=len(without),
            strict=True,
            **settings,
        )


class Plan:
    """Nodes in the form of a graph file, compiled for these tensors.

    An input "grad.Y" is the seed of output Y, and an output "grad.X" the gradient of input X.
    """

    def __init__(self, weft: Weft, nodes: list[object], inputs: Tensors, outputs: Tensors) -> None:
        self.weft = weft
        self.tensors = inputs, outputs
        self.arguments = *describe(inputs), *describe(outputs)
        self.saved: Handle | None = None
        document = {
            "format": "weft-graph/1",
            "inputs": [
                {
                    "name": name,
                    "dtype": DTYPE_NAMES[tensor.dtype],
                    "shape": list(tensor.shape),
                    "grad": GRADIENT + name in outputs,
                }
                for name, tensor in inputs.items()
                if not name.startswith(GRADIENT)
            ],
            "nodes": nodes,
            "outputs": [name for name in outputs if not name.startswith(GRADIENT)],
        }
        self.plan = weft.compile(document, {}, any(name.startswith(GRADIENT) for name in outputs))

    def run(self) -> None:
        """Returns when the outputs are written."""
        self.weft.call("weft_plan_run", self.plan, *self.arguments)

    def forward(self) -> Callable[[], None]:
        """Runs the forward pass, once. The result runs its backward pass, any number of times."""

        def ports(backward: bool) -> Iterator[object]:
            for tensors in self.tensors:
                own = {n: t for n, t in tensors.items() if n.startswith(GRADIENT) == backward}
                yield from describe(own)

        weft = self.weft
        self.saved = weft.make("saved", self.plan, "weft_plan_forward", self.plan, *ports(False))
        arguments = self.plan, self.saved, *ports(True), KEEP_SAVED
        return partial(weft.call, "weft_plan_backward", *arguments)

    def activation_bytes(self) -> int:
        usage = PlanUsage(ctypes.sizeof(PlanUsage))
        self.weft.call("weft_plan_measure", self.plan, 0, byref(usage))
        return int(usage.activation_bytes)

    def close(self) -> None:
        if self.saved:
            self.saved.close()
        self.plan.close()
