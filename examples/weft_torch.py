"""Any weft graph file as a torch.autograd.Function, through ctypes and DLPack.

weft gets a contiguous tensor's own memory, and writes results straight into new tensors. A strided
tensor, whether an input or an incoming gradient, is first copied by `contiguous()`.
"""

import ctypes
import json
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

Tensors = Mapping[str, torch.Tensor]

GRADIENT = "grad."
KEEP_SAVED = 1
# DLPack's code and bits. Old versions of PyTorch lack the last two types.
DTYPES = {
    getattr(torch, name, None): code_and_bits
    for name, code_and_bits in {
        "float32": (2, 32),
        "float16": (2, 16),
        "bfloat16": (4, 16),
        "int32": (0, 32),
        "int64": (0, 64),
        "bool": (6, 8),
        "float8_e4m3fn": (10, 8),
        "float8_e5m2": (12, 8),
    }.items()
}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class NamedTensor(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("tensor", DLTensor))


class DimSize(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("size", c_int64))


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
        ("no_replay", c_bool),
        ("ranks", c_int32),
        ("cp_mode", c_char_p),
        ("data_groups", c_int32),
        ("expert_parallel", c_bool),
        ("vocab_parallel", c_bool),
        ("shard_weights", c_bool),
        ("world", c_void_p),
        ("outputs_to_first", c_bool),
        ("timeout", ctypes.c_double),
        ("disabled_passes", POINTER(c_char_p)),
        ("disabled_pass_count", c_size_t),
        ("passes", c_void_p),
        ("pass_count", c_size_t),
        ("dump_ir", c_char_p),
        ("verify_passes", c_bool),
        ("strict", c_bool),
        ("trace", c_bool),
        ("recording", c_int32),
    )


class CompileOptions(ctypes.Structure):
    """The start of weft_compile_options."""

    _fields_ = (
        ("size", c_size_t),
        ("dims", POINTER(DimSize)),
        ("dim_count", c_size_t),
        ("inputs", POINTER(NamedTensor)),
        ("input_count", c_size_t),
        ("weights", c_void_p),
        ("gradients", c_bool),
    )


capsule_pointer = ctypes.PYFUNCTYPE(POINTER(DLTensor), ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def describe(tensors: Tensors) -> tuple[Any, c_size_t]:
    """An array of weft_tensor, which keeps the tensors alive, and its length."""
    array: Any = (NamedTensor * len(tensors))()
    array.capsules = []
    for entry, (name, tensor) in zip(array, tensors.items(), strict=True):
        # Not every version of PyTorch exports the one-byte types as they are.
        exported = tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor.detach()
        array.capsules.append(to_dlpack(exported))
        entry.name = name.encode()
        entry.tensor = capsule_pointer(array.capsules[-1], b"dltensor").contents
        if tensor.dtype in DTYPES:
            entry.tensor.code = DTYPES[tensor.dtype][0]
    return array, c_size_t(len(tensors))


class WeftError(RuntimeError):
    pass


class Handle(c_void_p):
    """A weft handle. It keeps the one that made it alive, so they end in the right order."""

    def own(self, library: ctypes.CDLL, kind: str, maker: "Handle | None" = None) -> "Handle":
        destroy, address = getattr(library, f"weft_{kind}_destroy"), c_void_p(self.value)
        self.close = weakref.finalize(self, lambda _maker: destroy(address), maker)
        return self


class Context:
    """`options` are members of weft_context_options, with bytes for its strings."""

    def __init__(self, library: Path | str = "libweft.so.1", **options: Any) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.weft_status_message.restype = c_char_p
        self.library.weft_plan_input.restype = self.library.weft_plan_output.restype = c_bool
        if unknown := [name for name in options if not hasattr(ContextOptions, name)]:
            raise TypeError(f"unknown options: {', '.join(unknown)}")
        settings = ContextOptions(size=ctypes.sizeof(ContextOptions), **options)
        self.context = self.make("context", None, "weft_context_create", byref(settings))

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self.library, name)
        function.restype = c_void_p
        if status := c_void_p(function(*arguments)):
            message = self.library.weft_status_message(status).decode(errors="replace")
            self.library.weft_status_free(status)
            raise WeftError(f"{name}: {message}")

    def make(self, kind: str, maker: Handle | None, name: str, *arguments: object) -> Handle:
        """A call whose last argument receives a weft_KIND."""
        handle = Handle()
        self.call(name, *arguments, byref(handle))
        return handle.own(self.library, kind, maker)

    def compile(self, document: object, dims: Mapping[str, int], gradients: bool) -> Handle:
        """`document` is the content of a graph file."""
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.json")
            path.write_text(json.dumps(document))
            graph = self.make("graph", None, "weft_graph_load", bytes(path))
        sizes = (DimSize * len(dims))(*(DimSize(n.encode(), size) for n, size in dims.items()))
        options = CompileOptions(ctypes.sizeof(CompileOptions), sizes, len(dims))
        options.gradients = gradients
        return self.make("plan", self.context, "weft_compile", self.context, graph, byref(options))

    def ports(self, plan: Handle, side: str) -> dict[str, tuple[list[int], torch.dtype]]:
        """The shape and dtype of each "input" or "output" of a plan."""
        query, port = getattr(self.library, f"weft_plan_{side}"), NamedTensor()
        dtypes = {code_and_bits: dtype for dtype, code_and_bits in DTYPES.items()}
        found: dict[str, tuple[list[int], torch.dtype]] = {}
        while query(plan, c_size_t(len(found)), byref(port)):
            t = port.tensor
            found[port.name.decode()] = t.shape[: t.rank], dtypes[t.code, t.bits]
        return found


class Plan:
    """A graph, compiled for some dims and for the gradients of some inputs."""

    def __init__(self, weft: Context, document: Any, dims: Mapping[str, int]) -> None:
        self.weft = weft
        self.handle = weft.compile(document, dims, any(i["grad"] for i in document["inputs"]))
        self.results = weft.ports(self.handle, "output")
        self.outputs = [name for name in self.results if not name.startswith(GRADIENT)]
        inputs = weft.ports(self.handle, "input")
        self.seeded = [name for name in self.outputs if GRADIENT + name in inputs]

    def allocate(self, names: Sequence[str], device: torch.device) -> dict[str, torch.Tensor]:
        types = {name: self.results[name] for name in names}
        return {n: torch.empty(shape, dtype=t, device=device) for n, (shape, t) in types.items()}


def ready(tensors: Tensors) -> tuple[Any, c_size_t]:
    """Describes tensors that weft is about to read."""
    # DLPack cannot say that a view is negated, as `z.conj().imag` is.
    tensors = {name: tensor.resolve_neg().contiguous() for name, tensor in tensors.items()}
    for device in {tensor.device for tensor in tensors.values() if tensor.is_cuda}:
        torch.cuda.current_stream(device).synchronize()  # weft has a stream of its own.
    return describe(tensors)


class GraphFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, names: Sequence[str], *tensors: torch.Tensor) -> Any:
        ctx.plan, ctx.names, ctx.devices = plan, names, [tensor.device for tensor in tensors]
        device = next((d for d in ctx.devices if d.type == "cuda"), torch.device("cpu"))
        outputs = plan.allocate(plan.outputs, device)
        arguments = plan.handle, *ready(dict(zip(names, tensors, strict=True))), *describe(outputs)
        if plan.seeded:
            ctx.saved = plan.weft.make("saved", plan.handle, "weft_plan_forward", *arguments)
        else:
            plan.weft.call("weft_plan_run", *arguments)
        ctx.mark_non_differentiable(*(t for name, t in outputs.items() if name not in plan.seeded))
        return tuple(outputs.values())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *incoming: torch.Tensor) -> Any:
        plan, names = ctx.plan, [GRADIENT + name for name in ctx.names]
        given = dict(zip(plan.outputs, incoming, strict=True))  # Zeros for an unused output.
        seeds = {GRADIENT + name: given[name] for name in plan.seeded}
        gradients: dict[str, torch.Tensor] = {}
        for name, device in zip(names, ctx.devices, strict=True):
            gradients |= plan.allocate([name] if name in plan.results else [], device)
        # PyTorch does not say whether it retains the graph, so the values last as long as `ctx`.
        arguments = plan.handle, ctx.saved, *ready(seeds), *describe(gradients), KEEP_SAVED
        plan.weft.call("weft_plan_backward", *arguments)
        return None, None, *(gradients.get(name) for name in names)


class Graph:
    """Call it with a graph file's inputs and parameters by name, for its outputs by name."""

    def __init__(self, weft: Context, path: Path | str) -> None:
        self.weft = weft
        self.document = json.loads(Path(path).read_bytes())
        self.inputs = [i for i in self.document["inputs"] if i.get("kind") != "state"]
        self.states = [i for i in self.document["inputs"] if i.get("kind") == "state"]
        for entry in self.inputs:  # weft would load a parameter once, but PyTorch updates it.
            entry.pop("kind", None)
            entry.pop("storage", None)
        self.plans: dict[object, Plan] = {}

    def __call__(self, /, **tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        names = [entry["name"] for entry in self.inputs]
        if set(names) != set(tensors):
            raise TypeError(f"the graph takes {names}, but got {list(tensors)}")
        dims = {
            dim: size
            for entry in self.inputs
            for dim, size in zip(entry["shape"], tensors[entry["name"]].shape, strict=False)
            if isinstance(dim, str)
        }
        wanted = {name for name in names if torch.is_grad_enabled() and tensors[name].requires_grad}
        key = frozenset(dims.items()), frozenset(wanted)
        if key not in self.plans:
            inputs = [i | {"grad": i["name"] in wanted} for i in self.inputs + self.states]
            self.plans[key] = Plan(self.weft, self.document | {"inputs": inputs}, dims)
        plan = self.plans[key]
        outputs = GraphFunction.apply(plan, names, *(tensors[name] for name in names))
        return dict(zip(plan.outputs, outputs, strict=True))
