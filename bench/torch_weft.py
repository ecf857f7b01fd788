"""Runs a weft graph on PyTorch tensors, in place, through libweft's C API."""

import ctypes
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import torch

# weft's name, and DLPack's code and bits.
DTYPES = {
    torch.float32: ("f32", 2, 32),
    torch.float16: ("f16", 2, 16),
    torch.bfloat16: ("bf16", 4, 16),
    torch.int32: ("i32", 0, 32),
}
DL_CPU, DL_CUDA = 1, 2
GRADIENT = "grad."
KEEP_SAVED = 1

Tensors = Mapping[str, torch.Tensor]


class NamedTensor(ctypes.Structure):
    """weft_tensor: a name and a DLTensor."""

    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class ContextOptions(ctypes.Structure):
    """The start of weft_context_options."""

    _fields_ = (
        ("size", c_size_t),
        ("device", c_char_p),
        ("target", c_char_p),
        ("cache_dir", c_char_p),
        ("memory_limit", c_int64),
        ("available_memory", c_int64),
        ("threads", c_int32),
        ("first_ordinal", c_int32),
        ("cuda_stream", c_void_p),
        ("cuda_kernels", c_char_p),
        ("no_replay", ctypes.c_bool),
        ("ranks", c_int32),
        ("cp_mode", c_char_p),
        ("data_groups", c_int32),
        ("expert_parallel", ctypes.c_bool),
        ("vocab_parallel", ctypes.c_bool),
        ("shard_weights", ctypes.c_bool),
        ("world", c_void_p),
        ("outputs_to_first", ctypes.c_bool),
        ("timeout", ctypes.c_double),
        ("disabled_passes", POINTER(c_char_p)),
        ("disabled_pass_count", c_size_t),
        ("passes", c_void_p),
        ("pass_count", c_size_t),
        ("dump_ir", c_char_p),
        ("verify_passes", ctypes.c_bool),
        ("strict", ctypes.c_bool),
    )


class PlanUsage(ctypes.Structure):
    """The start of weft_plan_usage."""

    _fields_ = (
        ("size", c_size_t),
        ("weight_bytes", c_int64),
        ("state_bytes", c_int64),
        ("activation_bytes", c_int64),
    )


class CompileOptions(ctypes.Structure):
    """The start of weft_compile_options."""

    _fields_ = (
        ("size", c_size_t),
        ("dims", c_void_p),
        ("dim_count", c_size_t),
        ("inputs", POINTER(NamedTensor)),
        ("input_count", c_size_t),
        ("weights", c_void_p),
        ("gradients", ctypes.c_bool),
    )


def describe(tensors: Tensors) -> "ctypes.Array[NamedTensor]":
    described = (NamedTensor * len(tensors))()
    for entry, (name, tensor) in zip(described, tensors.items(), strict=True):
        if not tensor.is_contiguous():
            raise ValueError(f"{name} is not contiguous")
        entry.name = name.encode()
        entry.data = tensor.data_ptr()
        entry.device_type = DL_CUDA if tensor.is_cuda else DL_CPU
        entry.device_id = tensor.device.index or 0
        entry.rank = tensor.dim()
        _, entry.code, entry.bits = DTYPES[tensor.dtype]
        entry.lanes = 1
        entry.shape = (c_int64 * tensor.dim())(*tensor.shape)
    return described


class Weft:
    """A context of one rank, on which a rollback is an error."""

    def __init__(
        self,
        library: Path,
        device: str = "cuda",
        threads: int = 0,
        without: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.weft_status_message.restype = c_char_p
        self.context = c_void_p()
        options = ContextOptions(
            size=ctypes.sizeof(ContextOptions),
            device=device.encode(),
            threads=threads,
            disabled_passes=(c_char_p * len(without))(*(name.encode() for name in without)),
            disabled_pass_count=len(without),
            strict=True,
            **settings,
        )
        self.call("weft_context_create", byref(options), byref(self.context))

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self.library, name)
        function.restype = c_void_p
        status = c_void_p(function(*arguments))
        if status:
            message = self.library.weft_status_message(status).decode()
            self.library.weft_status_free(status)
            raise RuntimeError(f"{name}: {message}")

    def close(self) -> None:
        self.library.weft_context_destroy(self.context)


class Plan:
    """Nodes in the form of a graph file, compiled for these tensors.

    An input "grad.Y" is the seed of output Y, and an output "grad.X" the gradient of input X.
    """

    def __init__(self, weft: Weft, nodes: list[object], inputs: Tensors, outputs: Tensors) -> None:
        self.weft = weft
        self.tensors = inputs, outputs  # Their memory must outlive the plan.
        self.inputs, self.outputs = describe(inputs), describe(outputs)
        self.plan, self.saved = c_void_p(), c_void_p()
        document = {
            "format": "weft-graph/1",
            "inputs": [
                {
                    "name": name,
                    "dtype": DTYPES[tensor.dtype][0],
                    "shape": list(tensor.shape),
                    "grad": GRADIENT + name in outputs,
                }
                for name, tensor in inputs.items()
                if not name.startswith(GRADIENT)
            ],
            "nodes": nodes,
            "outputs": [name for name in outputs if not name.startswith(GRADIENT)],
        }
        options = CompileOptions(
            size=ctypes.sizeof(CompileOptions),
            gradients=any(name.startswith(GRADIENT) for name in outputs),
        )
        graph = c_void_p()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.json")
            path.write_text(json.dumps(document))
            weft.call("weft_graph_load", bytes(path), byref(graph))
        try:
            weft.call("weft_compile", weft.context, graph, byref(options), byref(self.plan))
        finally:
            weft.library.weft_graph_destroy(graph)

    def run(self) -> None:
        """Returns when the outputs are written."""
        inputs, outputs = c_size_t(len(self.inputs)), c_size_t(len(self.outputs))
        self.weft.call("weft_plan_run", self.plan, self.inputs, inputs, self.outputs, outputs)

    def forward(self) -> Callable[[], None]:
        """Runs the forward pass, once. The result runs its backward pass, any number of times."""

        def ports(backward: bool) -> Iterator[object]:
            for tensors in self.tensors:
                own = {n: t for n, t in tensors.items() if n.startswith(GRADIENT) == backward}
                yield from (describe(own), c_size_t(len(own)))

        self.weft.call("weft_plan_forward", self.plan, *ports(False), byref(self.saved))
        arguments = self.plan, self.saved, *ports(True), KEEP_SAVED
        return partial(self.weft.call, "weft_plan_backward", *arguments)

    def activation_bytes(self) -> int:
        usage = PlanUsage(ctypes.sizeof(PlanUsage))
        self.weft.call("weft_plan_measure", self.plan, 0, byref(usage))
        return int(usage.activation_bytes)

    def close(self) -> None:
        self.weft.library.weft_saved_destroy(self.saved)
        self.weft.library.weft_plan_destroy(self.plan)
