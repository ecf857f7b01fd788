"""The machine's peak arithmetic and memory bandwidth, as measured."""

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


def best_rate(work: Callable[[int], float], threads: int) -> float:
    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(8):
            begin = time.perf_counter()
            amount = sum(pool.map(work, range(threads)))
            rates.append(amount / (time.perf_counter() - begin))
    return max(rates)


def measure_limits(threads: int) -> Limits:
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/limits.so"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        source = Path(__file__).with_suffix(".c")
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", built], check=True)
        library = ctypes.CDLL(built)
    library.multiply.restype = library.stream.restype = c_double
    data = torch.ones(threads, STREAMED_BYTES // 4)

    def multiply(_: int) -> float:
        return library.multiply(c_int64(50_000_000), byref(c_float(0.5)))

    def stream(streams: int, thread: int) -> float:
        address = c_void_p(data[thread].data_ptr())
        return library.stream(address, c_int64(STREAMED_BYTES), streams, byref(c_float()))

    bandwidth = max(best_rate(partial(stream, count), threads) for count in (1, 2, 4, 6, 8))
    return Limits(best_rate(multiply, threads), bandwidth)
