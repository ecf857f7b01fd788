"""Random checkpoints of the benchmark's shapes. A packed one has a bf16 twin of equal values."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

Tensors = dict[str, torch.Tensor]
FP8_BLOCK, FP8_SCALE, MXFP4_EXPONENT = 128, 2.0**-12, -7
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


@dataclass(frozen=True)
class Shape:
    title: str
    architecture: str
    layers: int
    width: int
    heads: int
    kv_heads: int
    hidden: int  # Of the MLP, or of one expert.
    vocabulary: int
    experts: int = 0
    top: int = 1
    head_width: int = 64
    packing: str = ""

    @property
    def attention_weights(self) -> int:
        return self.layers * 2 * (self.heads + self.kv_heads) * self.head_width * self.width

    @property
    def expert_weights(self) -> int:
        """Of one expert in every layer."""
        return self.layers * 3 * self.hidden * self.width

    @property
    def head_weights(self) -> int:
        return self.vocabulary * self.width

    def config(self) -> dict[str, Any]:
        return {
            "model_type": self.architecture, "num_hidden_layers": self.layers,
            "hidden_size": self.width, "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads, "head_dim": self.head_width,
            "intermediate_size": self.hidden, "vocab_size": self.vocabulary,
            "tie_word_embeddings": not self.experts, "max_position_embeddings": 16384,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e5}, "rms_norm_eps": 1e-5,
            "bos_token_id": 0, "eos_token_id": 0, "dtype": "bfloat16",
        } | {
            "llama": {},
            "qwen3_moe": {"num_experts": self.experts, "num_experts_per_tok": self.top,
                          "moe_intermediate_size": self.hidden, "norm_topk_prob": True},
            "gpt_oss": {"num_local_experts": self.experts, "num_experts_per_tok": self.top,
                        "sliding_window": 128},
        }[self.architecture]  # fmt: skip


SMOL = Shape("SmolLM2-135M's shape", "llama", 30, 576, 9, 3, 1536, 49152)
QWEN = Shape("qwen3_moe", "qwen3_moe", 8, 1024, 16, 4, 384, 32000, 64, 8, packing="fp8")
GPT_OSS = Shape("gpt_oss", "gpt_oss", 6, 1024, 16, 2, 1024, 32000, 32, 4, packing="mxfp4")

# A tensor's name, its values, and the tensors that stand for it in the packed checkpoint.
Entry = tuple[str, torch.Tensor, Tensors]


def plain(name: str, *shape: int, mean: float = 0, deviation: float = 0.02) -> Entry:
    values = (mean + deviation * torch.randn(shape)).bfloat16()
    return name, values, {name: values}


def matrix(shape: Shape, name: str, rows: int, columns: int) -> Entry:
    if shape.packing != "fp8":
        return plain(f"{name}.weight", rows, columns)
    codes = (torch.randn(rows, columns) * (0.02 / FP8_SCALE)).clamp(-448, 448)
    codes = codes.to(torch.float8_e4m3fn)
    scales = torch.full((rows // FP8_BLOCK, columns // FP8_BLOCK), FP8_SCALE)
    packed = {f"{name}.weight": codes, f"{name}.weight_scale_inv": scales}
    return f"{name}.weight", codes.bfloat16() * FP8_SCALE, packed


def mxfp4(name: str, experts: int, rows: int, columns: int) -> Entry:
    blocks = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
    scales = torch.full(blocks.shape[:-1], 127 + MXFP4_EXPONENT, dtype=torch.uint8)
    table = (E2M1 * 2.0**MXFP4_EXPONENT).bfloat16()
    values = table[torch.stack((blocks & 15, blocks >> 4), -1).int()].view(experts, rows, columns)
    return name, values.mT.contiguous(), {f"{name}_blocks": blocks, f"{name}_scales": scales}


def attention(shape: Shape) -> Iterator[Entry]:
    queries, keys = shape.heads * shape.head_width, shape.kv_heads * shape.head_width
    sizes = {"q": queries, "k": keys, "v": keys, "o": shape.width}
    for name, rows in sizes.items():
        yield matrix(shape, f"self_attn.{name}_proj", rows, queries if name == "o" else shape.width)
        if shape.architecture == "gpt_oss":
            yield plain(f"self_attn.{name}_proj.bias", rows)
    if shape.architecture == "gpt_oss":
        yield plain("self_attn.sinks", shape.heads, deviation=1)
    if shape.architecture == "qwen3_moe":
        for name in "qk":
            yield plain(f"self_attn.{name}_norm.weight", shape.head_width, mean=1)


def feed_forward(shape: Shape) -> Iterator[Entry]:
    if shape.architecture == "gpt_oss":
        yield plain("mlp.router.weight", shape.experts, shape.width)
        yield plain("mlp.router.bias", shape.experts)
        for name, rows, columns in (
            ("gate_up", 2 * shape.hidden, shape.width),
            ("down", shape.width, shape.hidden),
        ):
            yield mxfp4(f"mlp.experts.{name}_proj", shape.experts, rows, columns)
            yield plain(f"mlp.experts.{name}_proj_bias", shape.experts, rows)
        return
    if shape.experts:
        yield plain("mlp.gate.weight", shape.experts, shape.width)
    for prefix in [f"mlp.experts.{index}" for index in range(shape.experts)] or ["mlp"]:
        yield matrix(shape, f"{prefix}.gate_proj", shape.hidden, shape.width)
        yield matrix(shape, f"{prefix}.up_proj", shape.hidden, shape.width)
        yield matrix(shape, f"{prefix}.down_proj", shape.width, shape.hidden)


def entries(shape: Shape) -> Iterator[Entry]:
    # Tokens that outweigh what attention adds to them spread evenly over the experts.
    deviation = 1 if shape.experts else 0.02
    yield plain("model.embed_tokens.weight", shape.vocabulary, shape.width, deviation=deviation)
    yield plain("model.norm.weight", shape.width, mean=1)
    if shape.experts:
        yield plain("lm_head.weight", shape.vocabulary, shape.width)
    for layer in range(shape.layers):
        prefix = f"model.layers.{layer}."
        for norm in "input_layernorm", "post_attention_layernorm":
            yield plain(f"{prefix}{norm}.weight", shape.width, mean=1)
        for name, values, packed in *attention(shape), *feed_forward(shape):
            yield prefix + name, values, {prefix + key: part for key, part in packed.items()}


def write(folder: Path, tensors: Tensors, config: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))


def checkpoint(shape: Shape, store: Path, packed: bool = False) -> Path:
    """Its folder within `store`, where it is written unless it is there already."""
    folders = store / shape.architecture, store / f"{shape.architecture}-{shape.packing}"
    if not (folders[0] / "config.json").exists():
        torch.manual_seed(0)
        drawn = list(entries(shape))
        if shape.packing:
            method: dict[str, Any] = {"quant_method": shape.packing}
            if shape.packing == "fp8":
                method["weight_block_size"] = [FP8_BLOCK, FP8_BLOCK]
            parts = {name: part for entry in drawn for name, part in entry[2].items()}
            write(folders[1], parts, shape.config() | {"quantization_config": method})
        write(folders[0], {name: values for name, values, _ in drawn}, shape.config())
    return folders[packed]
