"""The benchmark's checkpoints as llama.cpp reads them: matrices in f16, or experts in MXFP4."""

from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file

from suite.checkpoints import Shape, Tensors

ARCHITECTURES = {"llama": "llama", "qwen3_moe": "qwen3moe", "gpt_oss": "gpt-oss"}
OUTER_NAMES = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
LAYER_NAMES = {
    "input_layernorm": "attn_norm", "self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v", "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm",
    "mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
    "mlp.gate": "ffn_gate_inp", "mlp.router": "ffn_gate_inp",
}  # fmt: skip


def add_settings(writer: gguf.GGUFWriter, shape: Shape) -> None:
    config = shape.config()
    writer.add_block_count(shape.layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_rope_freq_base(config["rope_parameters"]["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("no_vocab")
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.top)
        writer.add_expert_feed_forward_length(shape.hidden)
    if "sliding_window" in config:
        writer.add_sliding_window(config["sliding_window"])


def add(writer: gguf.GGUFWriter, name: str, values: torch.Tensor) -> None:
    is_matrix = values.dim() > 1 and name.endswith(".weight") and "ffn_gate_inp" not in name
    writer.add_tensor(name, (values.half() if is_matrix else values.float()).contiguous().numpy())


def add_mxfp4(
    writer: gguf.GGUFWriter, name: str, blocks: torch.Tensor, scales: torch.Tensor
) -> None:
    """A block starts with its scale, and a byte pairs codes that lie 16 apart."""
    codes = torch.stack((blocks & 15, blocks >> 4), -1).flatten(-2)
    packed = torch.cat((scales[..., None], codes[..., :16] | codes[..., 16:] << 4), -1)
    writer.add_tensor(name, packed.flatten(-2).numpy(), raw_dtype=gguf.GGMLQuantizationType.MXFP4)


def add_experts(writer: gguf.GGUFWriter, shape: Shape, prefix: str, layer: Tensors) -> None:
    for part in "gate", "up", "down":
        name = f"{prefix}ffn_{part}_exps"
        if shape.architecture == "qwen3_moe":
            each = [layer[f"mlp.experts.{i}.{part}_proj.weight"] for i in range(shape.experts)]
            add(writer, f"{name}.weight", torch.stack(each))
            continue
        source = "mlp.experts.down_proj" if part == "down" else "mlp.experts.gate_up_proj"
        rows = slice(None) if part == "down" else slice(part == "up", None, 2)
        blocks, scales, bias = (
            layer[f"{source}_{kind}"][:, rows] for kind in ("blocks", "scales", "bias")
        )
        add_mxfp4(writer, f"{name}.weight", blocks, scales)
        add(writer, f"{name}.bias", bias)


def add_layer(writer: gguf.GGUFWriter, shape: Shape, prefix: str, layer: Tensors) -> None:
    second_norm = "post_attention_norm" if shape.architecture == "gpt_oss" else "ffn_norm"
    names = LAYER_NAMES | {"post_attention_layernorm": second_norm}
    for name, values in layer.items():
        stem, kind = name.rsplit(".", 1)
        if shape.architecture == "llama" and stem[-6:] in ("q_proj", "k_proj"):
            # There it turns neighbouring channels, and not the halves of a head.
            values = values.view(-1, 2, shape.head_width // 2, shape.width).transpose(1, 2)
            values = values.reshape(-1, shape.width)
        if stem in names:
            add(writer, f"{prefix}{names[stem]}.{kind}", values)
        elif kind == "sinks":
            add(writer, f"{prefix}attn_sinks.weight", values)
    if shape.experts:
        add_experts(writer, shape, prefix, layer)


def gguf_file(shape: Shape, folder: Path) -> Path:
    """It is written into the checkpoint's folder unless it is there already."""
    path = folder / "model.gguf"
    if path.exists():
        return path
    tensors = load_file(folder / "model.safetensors")
    writer = gguf.GGUFWriter(path.with_suffix(".part"), ARCHITECTURES[shape.architecture])
    add_settings(writer, shape)
    for stem, name in OUTER_NAMES.items():
        if f"{stem}.weight" in tensors:
            add(writer, f"{name}.weight", tensors[f"{stem}.weight"])
    for index in range(shape.layers):
        prefix = f"model.layers.{index}."
        layer = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
        add_layer(writer, shape, f"blk.{index}.", layer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_suffix(".part").rename(path)
