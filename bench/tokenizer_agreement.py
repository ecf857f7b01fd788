#!/usr/bin/env python3
"""Compare libweft's tokenizer with the `tokenizers` library on generated lines, and time both.

    bench/tokenizer_agreement.py HuggingFaceTB/SmolLM2-135M-Instruct

MODEL is a hub id, a folder or a tokenizer.json. The exit status is 0 only if the ids agree for
every line and for all lines as one text, and so does the text that these and random ids decode to.
"""

from __future__ import annotations

import argparse
import ctypes
import itertools
import random
import re
import string
import sys
import time
import unicodedata
from collections.abc import Callable
from ctypes import POINTER, byref, c_bool, c_char_p, c_int32, c_size_t, c_void_p
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

PHRASES = [
    "The quick brown fox didn't jump; we've seen it, and THEY'LL say I'M right.",
    "for (int i = 0; i < n; i++) { total += a[i]->next; } // 0x7FFF",
    "def f(x):\n    if x:\n\t\treturn {'k': [1, 2.5e-3]}\r\n",
    "https://example.org/a_b?q=1&r=%20#top name@example.org $1,234,567.89 2024-02-29",
    "Où est l'hôtel ? Ça coûte 12 €. Größe, año, Việt Nam, İstanbul, ſ",
    "Съешь ещё этих булок. Καλημέρα κόσμε. مرحبا بالعالم ١٢٣ שלום",
    "今日は良い天気ですね。 你好，世界！ 안녕하세요 สวัสดี नमस्ते दुनिया",
    "🙂 👩‍💻 👍🏽 🇳🇴 ❤️ ∑ x² ≤ ½ Ⅻ → “quoted” — …",
]
SPACES = [" "] * 12 + ["", "", "  ", "   ", "\t", "\n", "\n\n", " \n ", "\r\n"]
ODD_SPACES = "\x0b\x0c\x1c\x85\xa0\u180e\u2003\u200b\u2028\u3000\ufeff\x00\u2581"
START_ALWAYS, START_NEVER = 0, 2


class EncodeOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("special_as_text", c_bool),
        ("continues", c_bool),
        ("start_token", c_int32),
    )


class DecoderOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("keep_special", c_bool), ("continues", c_bool))


class Weft:
    """The calls of include/weft/tokenizer.h."""

    def __init__(self, library: Path, file: Path) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.weft_status_message.restype = c_char_p
        self.library.weft_decoder_finish.restype = c_char_p
        self.tokenizer = c_void_p()
        self.call("weft_tokenizer_load", bytes(file), byref(self.tokenizer))

    def call(self, name: str, *arguments: object) -> None:
        function = getattr(self.library, name)
        function.restype = c_void_p
        if status := function(*arguments):
            sys.exit(self.library.weft_status_message(c_void_p(status)).decode())

    def encode(self, text: str, *, plain: bool = False, start: bool = True) -> list[int]:
        data, ids, count = text.encode(), POINTER(c_int32)(), c_size_t()
        start_token = START_ALWAYS if start else START_NEVER
        options = EncodeOptions(ctypes.sizeof(EncodeOptions), plain, False, start_token)
        arguments = (data, c_size_t(len(data)), byref(options), byref(ids), byref(count))
        self.call("weft_tokenizer_encode", self.tokenizer, *arguments)
        result = list(ids[: count.value])
        self.library.weft_free(ids)
        return result

    def decode(self, ids: list[int], *, keep_special: bool) -> str:
        decoder, text, size = c_void_p(), c_void_p(), c_size_t()
        options = DecoderOptions(ctypes.sizeof(DecoderOptions), keep_special)
        self.call("weft_decoder_create", self.tokenizer, byref(options), byref(decoder))
        result = ""
        for token in ids:
            self.call("weft_decoder_push", decoder, token, byref(text), byref(size))
            result += ctypes.string_at(text, size.value).decode()  # Each piece is whole UTF-8.
        result += bytes(self.library.weft_decoder_finish(decoder)).decode()
        self.library.weft_decoder_destroy(decoder)
        return result


def established_character(rng: random.Random) -> str:
    """One from Unicode 3.2, as the two libraries know different later versions."""
    while True:
        character = chr(rng.randrange(0x3400 if rng.random() < 0.8 else 0x1D800))
        if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs"):
            return character


def make_line(rng: random.Random, reference: Tokenizer, added: list[str], size: int) -> str:
    parts: list[Callable[[], str]] = [
        lambda: rng.choice(PHRASES),
        lambda: rng.choice(rng.choice(PHRASES).split(" ")),
        lambda: rng.choice(rng.choice(PHRASES).split(" ")).upper(),
        lambda: unicodedata.normalize("NFD", rng.choice(PHRASES)),
        lambda: reference.decode([rng.randrange(size) for _ in range(rng.randint(1, 6))]),
        lambda: str(rng.randrange(10 ** rng.randint(1, 14))),
        lambda: "".join(rng.choices(string.punctuation, k=rng.randint(1, 6))),
        lambda: "".join(rng.choices(string.ascii_letters + string.digits, k=rng.randint(1, 20))),
        lambda: "".join(established_character(rng) for _ in range(rng.randint(1, 8))),
        lambda: "".join(rng.choices(ODD_SPACES + "   ", k=rng.randint(1, 4))),
        lambda: rng.choice("a .-=\n0é") * rng.randint(2, 200),
        lambda: rng.choice(added)[: rng.choice([None, None, -1])],
    ]
    return "".join(rng.choice(parts)() + rng.choice(SPACES) for _ in range(rng.randint(0, 12)))


def ids_agree(line: str, weft: Weft, reference: Tokenizer) -> bool:
    """With special tokens as text and as such, and with and without the start token."""
    for plain, start in itertools.product((True, False), repeat=2):
        reference.encode_special_tokens = plain
        expected = reference.encode(line, add_special_tokens=start).ids
        if weft.encode(line, plain=plain, start=start) != expected:
            return False
    return True


def with_whole_characters(ids: list[int], reference: Tokenizer) -> list[int]:
    """Put U+FFFD in the place of each <0x..> token that is part of no character.

    One broken byte costs the library its whole run of such tokens, and weft only itself.
    """
    repaired: list[int] = []
    run = bytearray()
    for token in [*ids, None]:
        spelling = "" if token is None else reference.id_to_token(token) or ""
        if re.fullmatch("<0x[0-9A-F]{2}>", spelling):
            run.append(int(spelling[3:5], 16))
            continue
        whole = re.sub("[\udc80-\udcff]", "\ufffd", run.decode(errors="surrogateescape"))
        repaired += [reference.token_to_id(f"<0x{byte:02X}>") for byte in whole.encode()]
        repaired += [] if token is None else [token]
        run.clear()
    return repaired


def texts_agree(ids: list[int], special: set[int], weft: Weft, reference: Tokenizer) -> bool:
    """With special tokens spelled out, and dropped."""
    for keep in (True, False):
        shown = with_whole_characters([i for i in ids if keep or i not in special], reference)
        if weft.decode(ids, keep_special=keep) != reference.decode(
            shown, skip_special_tokens=False
        ):
            return False
    return True


def find_tokenizer(model: str) -> Path:
    path = Path(model)
    if path.exists():
        return path / "tokenizer.json" if path.is_dir() else path
    return Path(hf_hub_download(model, "tokenizer.json"))


def best_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--library", type=Path, default=Path("build/libweft.so"))
    parser.add_argument("--lines", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    file, library = find_tokenizer(args.model), args.library.absolute()
    reference, weft = Tokenizer.from_file(str(file)), Weft(library, file)
    reference.no_truncation()
    reference.no_padding()
    rng = random.Random(args.seed)
    added, size = reference.get_added_tokens_decoder(), reference.get_vocab_size()
    contents = [token.content for token in added.values()] or ["<s>"]
    lines = [make_line(rng, reference, contents, size) for _ in range(args.lines)]
    text = "".join(lines)
    wrong = [line for line in [*lines, text] if not ids_agree(line, weft, reference)]
    for line in wrong[:5]:
        print(f"other ids for {line[:300]!a}")
    print(f"encoding: {len(lines) + 1 - len(wrong)} of {len(lines) + 1} texts agree")

    # Low ids are mostly single bytes, which makes for broken UTF-8.
    limits = [min(300, size), size]
    sequences = [[rng.randrange(rng.choice(limits)) for _ in range(20)] for _ in lines]
    sequences += [reference.encode(line).ids for line in lines]
    special = {i for i, token in added.items() if token.special}
    misread = [ids for ids in sequences if not texts_agree(ids, special, weft, reference)]
    for ids in misread[:5]:
        print(f"other text for {ids}")
    print(f"decoding: {len(sequences) - len(misread)} of {len(sequences)} sequences agree")

    megabytes = len(text.encode()) / 1e6
    own_seconds = best_seconds(lambda: weft.encode(text))
    # The library's fastest call, which like weft reports no offsets.
    reference_seconds = best_seconds(lambda: reference.encode_batch_fast([text])[0].ids)
    print(
        f"load: weft {best_seconds(lambda: Weft(library, file)) * 1e3:.0f} ms, "
        f"tokenizers {best_seconds(lambda: Tokenizer.from_file(str(file))) * 1e3:.0f} ms\n"
        f"encode: weft {megabytes / own_seconds:.1f} MB/s, "
        f"tokenizers {megabytes / reference_seconds:.1f} MB/s"
    )
    return 1 if wrong or misread else 0


if __name__ == "__main__":
    sys.exit(main())
