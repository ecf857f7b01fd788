"""A model in transformers, in f32."""

import copy
from pathlib import Path
from typing import Any

import torch
import transformers


def load(folder: Path) -> Any:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


def with_compiled_layers(model: Any) -> Any:
    """A twin on the same weights. All layers share their code, so it compiles in seconds."""
    twin = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    for layer in twin.model.layers:
        layer.compile(dynamic=False)
    return twin


class EagerEngine:
    name, tolerance = "transformers", 1e-3

    def __init__(self, model: Any) -> None:
        self.model = model
        self.cache: Any = None

    def start(self, rows: int, room: int) -> None:
        self.cache = transformers.DynamicCache(config=self.model.config)

    @torch.no_grad()
    def read(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids, cache=self.cache, logits_to_keep=1).logits[:, 0]


class CompiledPrefillEngine:
    """It fills no cache, which favours it."""

    name, tolerance = "torch.compile", 1e-3

    def __init__(self, model: Any) -> None:
        self.model = with_compiled_layers(model)

    def start(self, rows: int, room: int) -> None:
        """There is nothing to empty."""

    @torch.no_grad()
    def read(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids, use_cache=False, logits_to_keep=1).logits[:, 0]


class CompiledDecodeEngine(EagerEngine):
    """A whole step is one graph, on a cache of fixed size."""

    name = "torch.compile"

    def start(self, rows: int, room: int) -> None:
        torch.compiler.reset()
        torch._dynamo.config.allow_unspec_int_on_nn_module = True  # A window counts in an int.
        self.step = torch.compile(self.model)
        self.cache = transformers.StaticCache(config=self.model.config, max_cache_len=room)

    @torch.no_grad()
    def read(self, ids: torch.Tensor) -> torch.Tensor:
        if ids.shape[1] > 1:
            return super().read(ids)
        return self.step(ids, cache=self.cache).logits[:, 0]


class TorchTrainer:
    """Fused AdamW with clipping, set as weft's defaults are."""

    def __init__(self, model: Any, rate: float) -> None:
        self.model = model
        self.optimizer = torch.optim.AdamW(
            model.parameters(), rate, betas=(0.9, 0.95), weight_decay=0, fused=True
        )

    def train(self, ids: torch.Tensor, targets: torch.Tensor) -> float:
        logits = self.model(ids[None], use_cache=False).logits[0]
        loss = torch.nn.functional.cross_entropy(logits, targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()
