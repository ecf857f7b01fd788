"""Writes the inputs of the benchmarks of single graphs."""

import json
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

DTYPES = {"float32": "F32", "int32": "I32"}


def write_safetensors(path: Path, arrays: Mapping[str, Any]) -> None:
    header, offset = {}, 0
    for name, array in arrays.items():
        span = [offset, offset + array.nbytes]
        header[name] = {
            "dtype": DTYPES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": span,
        }
        offset += array.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-(len(text) + 8) % 64)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for array in arrays.values():
            file.write(array.tobytes())
