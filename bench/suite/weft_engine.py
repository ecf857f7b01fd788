"""A model in weft, through its C API."""

import ctypes
from ctypes import byref, c_double, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch
from torch_weft import Weft


class Tokens(ctypes.Structure):
    _fields_ = (("ids", c_void_p), ("count", c_size_t))


class Example(ctypes.Structure):
    _fields_ = (
        ("ids", c_void_p),
        ("targets", c_void_p),
        ("count", c_size_t),
        ("document_starts", c_void_p),
        ("document_start_count", c_size_t),
    )


class Training(ctypes.Structure):
    """The start of weft_training."""

    _fields_ = (("size", c_size_t), ("learning_rate", c_double))


class StepReport(ctypes.Structure):
    """The start of weft_step_report."""

    _fields_ = (("size", c_size_t), ("loss", c_double))


class WeftEngine:
    tolerance = 1e-3

    def __init__(self, weft: Weft, folder: Path, name: str = "weft") -> None:
        self.weft, self.name, self.model, self.cache = weft, name, c_void_p(), c_void_p()
        self.trainer = c_void_p()
        weft.call("weft_model_open", weft.context, bytes(folder), None, byref(self.model))
        self.vocabulary = weft.library.weft_model_vocabulary_size(self.model)
        self.rows = 0

    def start(self, rows: int, room: int) -> None:
        if rows != self.rows:
            self.weft.library.weft_cache_destroy(self.cache)
            self.weft.call("weft_cache_create", self.model, c_size_t(rows), byref(self.cache))
            self.rows = rows
        self.weft.library.weft_cache_clear(self.cache)

    def read(self, ids: torch.Tensor) -> torch.Tensor:
        ids, logits = ids.int().contiguous(), torch.empty(self.rows, self.vocabulary, device="cpu")
        rows = (Tokens * self.rows)(*(Tokens(row.data_ptr(), len(row)) for row in ids))
        address = c_void_p(logits.data_ptr())
        self.weft.call("weft_cache_read", self.cache, rows, c_size_t(self.rows), None, address)
        return logits

    def truncate(self, length: int) -> None:
        for row in range(self.rows):
            self.weft.call("weft_cache_truncate", self.cache, c_size_t(row), c_int64(length))

    def train(self, ids: torch.Tensor, targets: torch.Tensor, rate: float) -> float:
        if not self.trainer:
            settings = Training(ctypes.sizeof(Training), rate)
            self.weft.call("weft_trainer_create", self.model, byref(settings), byref(self.trainer))
        ids, targets = ids.int(), targets.int()
        example = Example(ids.data_ptr(), targets.data_ptr(), len(ids))
        report = StepReport(ctypes.sizeof(StepReport))
        self.weft.call(
            "weft_trainer_step", self.trainer, byref(example), c_size_t(1), byref(report)
        )
        return float(report.loss)

    def close(self) -> None:
        self.weft.library.weft_trainer_destroy(self.trainer)
        self.weft.library.weft_cache_destroy(self.cache)
        self.weft.library.weft_model_destroy(self.model)
