"""Prefill, decode and a training step of whole models."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import Any, Protocol

import torch

from suite.checkpoints import GPT_OSS, QWEN, SMOL, Shape, checkpoint
from suite.contest import Contest, Side
from suite.setting import Setting
from suite.weft_engine import WeftEngine

PROMPT, SHORT_PROMPT, LONG_PROMPT, STEPS, RATE = 512, 8, 8192, 32, 1e-4
PACKED_BYTES = {"fp8": 1 + 4 / 128, "mxfp4": 17 / 32}


class Engine(Protocol):
    name: str
    tolerance: float

    def start(self, rows: int, room: int) -> None:
        """Empties the cache."""

    def read(self, ids: torch.Tensor) -> torch.Tensor:
        """Appends [rows, tokens] to it, and gives each row's last logits."""


def made_up_ids(shape: Shape, rows: int, tokens: int) -> torch.Tensor:
    return torch.randint(shape.vocabulary, (rows, tokens), generator=torch.manual_seed(tokens))


def layer_flops(shape: Shape, tokens: int, keys: float) -> float:
    """Of one layer, where a token sees so many keys on average."""
    weights = (shape.attention_weights + shape.top * shape.expert_weights) / shape.layers
    return tokens * (2 * weights + 4 * keys * shape.heads * shape.head_width)


def decode_bytes(shape: Shape, packed: bool, cached_tokens: int) -> float:
    size = PACKED_BYTES[shape.packing] if packed else 2
    attention = shape.attention_weights * (size if shape.packing == "fp8" else 2)
    cache = cached_tokens * shape.layers * 2 * shape.kv_heads * shape.head_width * 4
    return attention + shape.top * shape.expert_weights * size + 2 * shape.head_weights + cache


def decode(engine: Engine, turns: Iterator[torch.Tensor]) -> list[torch.Tensor]:
    return [torch.stack([engine.read(ids) for ids in next(turns).split(1, 1)])]


def prefill(engine: Engine, ids: torch.Tensor) -> list[torch.Tensor]:
    return [engine.read(ids)]


class Field:
    """The engines for one shape, each made when it is first needed."""

    def __init__(self, setting: Setting, shape: Shape, stack: ExitStack) -> None:
        self.setting, self.shape, self.stack = setting, shape, stack

    def weft(self, packed: bool = False, name: str = "weft") -> WeftEngine:
        folder = checkpoint(self.shape, self.setting.store, packed)
        return self.stack.enter_context(closing(WeftEngine(self.setting.weft, folder, name)))

    @cached_property
    def torch_model(self) -> Any:
        from suite.torch_engine import load

        return load(checkpoint(self.shape, self.setting.store))

    def peers(self, decodes: bool, packed: bool = False) -> Iterator[Engine]:
        """PyTorch widens packed weights. llama.cpp has no FP8."""
        setting, shape = self.setting, self.shape
        if setting.peers & {"eager", "compiled"}:
            from suite import torch_engine
        if "eager" in setting.peers:
            yield torch_engine.EagerEngine(self.torch_model)
        if "compiled" in setting.peers and decodes:
            yield torch_engine.CompiledDecodeEngine(self.torch_model)
        elif "compiled" in setting.peers:
            yield torch_engine.CompiledPrefillEngine(self.torch_model)
        if "llama.cpp" in setting.peers and not (packed and shape.packing == "fp8"):
            from suite.gguf_files import gguf_file
            from suite.llama_engine import LlamaEngine

            path = gguf_file(shape, checkpoint(shape, setting.store, packed))
            for flash in False, True:
                engine = LlamaEngine(path, shape.vocabulary, setting.threads, flash)
                yield self.stack.enter_context(closing(engine))

    def prefill(self, title: str, tokens: int) -> Contest:
        shape, ids = self.shape, made_up_ids(self.shape, 1, tokens)
        engines: Sequence[Engine] = [self.weft(), *self.peers(decodes=False)]
        sides = [
            Side(e.name, partial(prefill, e, ids), partial(e.start, 1, tokens), e.tolerance)
            for e in engines
        ]
        # weft runs the last feed-forward block for one token only.
        spared = 2 * (tokens - 1) * shape.top * shape.expert_weights / shape.layers
        flops = shape.layers * layer_flops(shape, tokens, tokens / 2) - spared
        return Contest(title, sides, flops, tokens=tokens, is_slow=tokens > PROMPT)

    def decode(self, title: str, rows: int, context: int, packed: bool = False) -> Contest:
        """Each turn goes on where the last one ended."""
        shape = self.shape
        ids = made_up_ids(shape, rows, context + (self.setting.rounds + 1) * STEPS)
        engines: list[Engine] = [self.weft(packed), *self.peers(True, packed)]
        engines += [self.weft(name="weft in bf16")] if packed else []
        sides = []
        for engine in engines:
            engine.start(rows, ids.shape[1])
            engine.read(ids[:, :context])
            run = partial(decode, engine, iter(ids[:, context:].split(STEPS, 1)))
            is_peer = not isinstance(engine, WeftEngine)
            sides.append(Side(engine.name, run, tolerance=engine.tolerance, is_peer=is_peer))
        keys = (context + STEPS + ids.shape[1]) // 2
        flops = shape.layers * layer_flops(shape, rows, keys) + 2 * rows * shape.head_weights
        streamed = decode_bytes(shape, packed, rows * keys)
        return Contest(title, sides, STEPS * flops, STEPS * streamed, rows * STEPS)

    def training(self, title: str) -> Contest:
        shape, ids = self.shape, made_up_ids(self.shape, 1, PROMPT + 1)[0]
        steps = {"weft": partial(self.weft().train, rate=RATE)}
        for peer, name in ("eager", "transformers"), ("compiled", "torch.compile"):
            if peer in self.setting.peers:
                from suite.torch_engine import TorchTrainer, load, with_compiled_layers

                model = load(checkpoint(shape, self.setting.store))
                model = with_compiled_layers(model) if peer == "compiled" else model
                steps[name] = partial(TorchTrainer(model, RATE).train)

        def step(name: str) -> list[torch.Tensor]:
            return [torch.tensor(steps[name](ids[:-1], ids[1:]))]

        for name in steps:  # So that the loss which is compared follows an update.
            step(name)
        forward = shape.layers * layer_flops(shape, PROMPT, PROMPT / 2)
        flops = 3 * (forward + 2 * PROMPT * shape.head_weights)
        return Contest(title, [Side(n, partial(step, n), tolerance=1e-4) for n in steps], flops)


ROWS: list[tuple[Shape, str, Any]] = [
    (SMOL, "prefill 512", partial(Field.prefill, tokens=PROMPT)),
    (SMOL, "decode", partial(Field.decode, rows=1, context=SHORT_PROMPT)),
    (SMOL, "decode of 8 rows", partial(Field.decode, rows=8, context=SHORT_PROMPT)),
    (SMOL, "prefill 8,192", partial(Field.prefill, tokens=LONG_PROMPT)),
    (SMOL, "decode after 8,192", partial(Field.decode, rows=1, context=LONG_PROMPT)),
    (SMOL, "training step of 512", Field.training),
    (QWEN, "prefill 512", partial(Field.prefill, tokens=PROMPT)),
    (QWEN, "decode", partial(Field.decode, rows=1, context=SHORT_PROMPT)),
    (QWEN, "decode in FP8", partial(Field.decode, rows=1, context=SHORT_PROMPT, packed=True)),
    (GPT_OSS, "decode in MXFP4", partial(Field.decode, rows=1, context=SHORT_PROMPT, packed=True)),
]


def contests(setting: Setting) -> Iterator[Contest]:
    for shape, name, make in ROWS:
        if setting.wants(title := f"{shape.title}, {name}"):
            with ExitStack() as stack:
                yield make(Field(setting, shape, stack), title)
