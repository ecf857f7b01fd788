"""The machine's peak arithmetic and memory bandwidth, as measured.

On a shared machine both come and go, so they are sampled again in every round.
"""

import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_double, c_float, c_int64, c_void_p
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

STREAMED_BYTES = 1 << 29  # By each thread.


class Limits(NamedTuple):
    flops_per_second: float
    bytes_per_second: float


class Gauge:
    def __init__(self, threads: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            built = f"{folder}/limits.so"
            flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
            source = Path(__file__).with_suffix(".c")
            subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", built], check=True)
            self.library = ctypes.CDLL(built)
        self.library.multiply.restype = self.library.stream.restype = c_double
        self.data = torch.ones(threads, STREAMED_BYTES // 4)
        self.pool = ThreadPoolExecutor(threads)

    def multiply(self, thread: int) -> float:
        return self.library.multiply(c_int64(30_000_000), byref(c_float(0.5)))

    def stream(self, streams: int, thread: int) -> float:
        address = c_void_p(self.data[thread].data_ptr())
        return self.library.stream(address, c_int64(STREAMED_BYTES), streams, byref(c_float()))

    def rate(self, work: Callable[[int], float]) -> float:
        begin = time.perf_counter()
        return sum(self.pool.map(work, range(len(self.data)))) / (time.perf_counter() - begin)

    def sample(self) -> Limits:
        bandwidth = max(self.rate(partial(self.stream, streams)) for streams in (2, 4, 8))
        return Limits(self.rate(self.multiply), bandwidth)
