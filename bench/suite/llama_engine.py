"""A model in llama.cpp, through llama-cpp-python's bindings of its C API."""

import ctypes
from pathlib import Path
from typing import Any

import llama_cpp as api
import torch

BATCH_TOKENS = 2048


@api.llama_log_callback
def stay_silent(level: int, text: bytes, user: Any) -> None:
    """Failures show in what the calls return."""


class LlamaEngine:
    # It rounds activations and keys to f16, and to 8 bits for MXFP4.
    tolerance = 5e-2

    def __init__(self, path: Path, vocabulary: int, threads: int, flash: bool) -> None:
        api.llama_log_set(stay_silent, None)
        api.llama_backend_init()
        self.name = "llama.cpp with flash attention" if flash else "llama.cpp"
        self.model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        if not self.model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        self.vocabulary, self.length, self.sizes = vocabulary, 0, (0, 0)
        self.context: Any = None
        self.batch = api.llama_batch_init(BATCH_TOKENS, 0, 1)
        self.settings = api.llama_context_default_params()
        self.settings.n_threads = self.settings.n_threads_batch = threads
        self.settings.n_batch = BATCH_TOKENS
        self.settings.flash_attn_type = int(flash)

    def start(self, rows: int, room: int) -> None:
        if self.sizes != (rows, room):
            api.llama_free(self.context)
            self.settings.n_seq_max, self.settings.n_ctx = rows, rows * room
            self.context = api.llama_init_from_model(self.model, self.settings)
        api.llama_memory_clear(api.llama_get_memory(self.context), False)
        self.length, self.sizes = 0, (rows, room)

    def feed(self, rows: list[list[int]], is_last: bool) -> None:
        batch, at = self.batch, 0
        for row, ids in enumerate(rows):
            for index, token in enumerate(ids):
                batch.token[at], batch.pos[at] = token, self.length + index
                batch.n_seq_id[at], batch.seq_id[at][0] = 1, row
                batch.logits[at] = is_last and index == len(ids) - 1
                at += 1
        batch.n_tokens = at
        if api.llama_decode(self.context, batch):
            raise RuntimeError("llama_decode failed")
        self.length += len(rows[0])

    def read(self, ids: torch.Tensor) -> torch.Tensor:
        chunks = ids.split(BATCH_TOKENS // len(ids), 1)
        for chunk in chunks:
            self.feed(chunk.tolist(), chunk is chunks[-1])
        logits = torch.empty(len(ids), self.vocabulary)
        ctypes.memmove(logits.data_ptr(), api.llama_get_logits(self.context), logits.nbytes)
        return logits

    def close(self) -> None:
        api.llama_batch_free(self.batch)
        api.llama_free(self.context)
        api.llama_model_free(self.model)
