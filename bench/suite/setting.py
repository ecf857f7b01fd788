"""What a run of the benchmark was asked for."""

import re
from dataclasses import dataclass
from pathlib import Path

from torch_weft import Weft


@dataclass
class Setting:
    weft: Weft
    threads: int
    rounds: int
    peers: set[str]  # Of "eager", "compiled" and "llama.cpp".
    store: Path  # For checkpoints.
    only: str

    def wants(self, title: str) -> bool:
        return re.search(self.only, title) is not None
