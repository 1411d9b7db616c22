"""Works out how many layers' experts llama.cpp must leave in RAM, without trying."""

import re
import struct
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

MIB = 2**20
CUDA_CONTEXT = 700 * MIB  # with cuBLAS's workspace and the buffers for decoding
PROMPT_SCRATCH = 400 * MIB  # beside the logits, which llama.cpp reserves for a whole batch
TEXT, LIST = 8, 9
NUMBER_CODES = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))


def _number(file: BinaryIO, code: str) -> Any:
    return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == TEXT:
        return file.read(_number(file, "Q")).decode()
    if kind == LIST:
        item_kind = _number(file, "I")
        return [_value(file, item_kind) for _ in range(_number(file, "Q"))]
    return _number(file, NUMBER_CODES[kind])


@dataclass
class Header:
    keys: dict[str, Any]
    tensor_bytes: dict[str, int]

    def size(self, key: str) -> int:
        return int(self.keys[f"{self.keys['general.architecture']}.{key}"])


def read_header(path: Path) -> Header:
    """Of a file from `spillway synth`, whose tensors follow each other."""
    with path.open("rb") as file:
        _magic, _version, tensor_count, key_count = struct.unpack("<IIQQ", file.read(24))
        keys = {_value(file, TEXT): _value(file, _number(file, "I")) for _ in range(key_count)}
        offsets = {}
        for _ in range(tensor_count):
            name = _value(file, TEXT)
            file.read(8 * _number(file, "I") + 4)  # the dimensions and the type
            offsets[name] = _number(file, "Q")
        bounds = pairwise([*offsets.values(), path.stat().st_size - file.tell()])
    return Header(keys, {name: end - at for name, (at, end) in zip(offsets, bounds, strict=True)})


def layers_in_ram(header: Header, vram_bytes: int, prompt: int = 0) -> int:
    """The least --n-cpu-moe that leaves room for a prompt of this length in one batch."""
    layers = header.size("block_count")
    experts = [0] * layers
    needed = CUDA_CONTEXT
    for name, size in header.tensor_bytes.items():
        if match := re.match(r"blk\.(\d+)\.ffn_\w+_exps", name):
            experts[int(match[1])] += size
        elif name != "token_embd.weight":  # which stays in RAM
            needed += size
    if prompt:
        keys = header.size("attention.head_count_kv") * header.size("attention.key_length")
        logits = len(header.keys["tokenizer.ggml.tokens"])
        needed += prompt * (layers * 2 * keys * 2 + logits * 4) + PROMPT_SCRATCH
    return next((n for n in range(layers) if needed + sum(experts[n:]) <= vram_bytes), layers)
