"""Writes a checkpoint of any size from short patterns, without holding its tensors in memory."""

import json
import math
import random
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

WIDTH, HEADS, VOCABULARY, EXPERTS = 1024, 16, 2048, 32
ELEMENT_BYTES = {"U8": 1, "F8_E4M3": 1, "BF16": 2, "F32": 4}
COMMON = {
    "vocab_size": VOCABULARY, "hidden_size": WIDTH, "num_attention_heads": HEADS,
    "num_experts_per_tok": 4, "max_position_embeddings": 4096, "rope_theta": 10000.0,
    "tie_word_embeddings": False, "torch_dtype": "bfloat16",
}  # fmt: skip


@dataclass
class Stored:
    name: str
    dtype: str
    shape: tuple[int, ...]
    pattern: bytes  # Repeated to fill it.

    @property
    def size(self) -> int:
        return math.prod(self.shape) * ELEMENT_BYTES[self.dtype]


rng = random.Random(1)
SMALL_BF16 = b"".join(struct.pack("<f", rng.gauss(0, 0.02))[2:] for _ in range(65521))


def plain(name: str, *shape: int) -> Stored:
    return Stored(name, "BF16", shape, SMALL_BF16)


def gain(name: str, width: int = WIDTH) -> Stored:
    return Stored(f"{name}.weight", "BF16", (width,), struct.pack("<f", 1)[2:])


def write_tensors(path: Path, tensors: list[Stored]) -> None:
    """In the order of the safetensors library, which parts scales from their codes."""
    tensors.sort(key=lambda tensor: (-ELEMENT_BYTES[tensor.dtype], tensor.name))
    header, offset = {}, 0
    for tensor in tensors:
        span = [offset, offset + tensor.size]
        header[tensor.name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": span}
        offset += tensor.size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors:
            run = tensor.pattern * math.ceil(65536 / len(tensor.pattern))
            for start in range(0, tensor.size, len(run)):
                file.write(run[: tensor.size - start])


def write_checkpoint(
    folder: Path, config: dict[str, Any], layer: Callable[[], Iterator[Stored]], megabytes: float
) -> float:
    """Returns the file's megabytes."""
    layers = math.ceil(megabytes * 1e6 / sum(tensor.size for tensor in layer()))
    tensors = [gain("model.norm")]
    for name in "model.embed_tokens", "lm_head":
        tensors.append(plain(f"{name}.weight", VOCABULARY, WIDTH))
    for index in range(layers):
        for tensor in gain("input_layernorm"), gain("post_attention_layernorm"), *layer():
            tensor.name = f"model.layers.{index}.{tensor.name}"
            tensors.append(tensor)
    (folder / "config.json").write_text(
        json.dumps({**COMMON, **config, "num_hidden_layers": layers})
    )
    write_tensors(folder / "model.safetensors", tensors)
    return (folder / "model.safetensors").stat().st_size / 1e6
