"""Writes fixtures/formats-*.gguf. The oracle is the `gguf` package, version 0.19.0.

The package writes the three shards, the first without tensors, and decodes the random blocks of
each weight type: the tensor `Q4_K` should decode to the tensor `Q4_K.decoded`.
"""

from pathlib import Path

import gguf
import numpy as np

TYPES = ["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"]
TYPES += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
ROWS, COLUMNS = 2, 512


def random_blocks(kind: gguf.GGMLQuantizationType, random: np.random.Generator) -> np.ndarray:
    """Blocks of any bits that decode to finite weights."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks: list[np.ndarray] = []
    while len(blocks) * weights < ROWS * COLUMNS:
        block = random.integers(0, 256, (1, size), dtype=np.uint8)
        if np.isfinite(gguf.dequantize(block, kind)).all():
            blocks.append(block)
    return np.concatenate(blocks).reshape(ROWS, -1)


def add_keys(writer: gguf.GGUFWriter) -> None:
    writer.add_uint8("u8", 200)
    writer.add_int8("i8", -100)
    writer.add_uint16("u16", 60000)
    writer.add_int16("i16", -30000)
    writer.add_uint32("u32", 4294967295)
    writer.add_int32("i32", -2000000000)
    writer.add_uint64("u64", 2**40)
    writer.add_int64("i64", -(2**40))
    writer.add_float32("f32", 0.5)
    writer.add_float64("f64", 0.1)
    writer.add_bool("flag", True)
    writer.add_string("text", "Việt")
    writer.add_array("integers", [1, -2, 3])
    writer.add_array("reals", [0.25, -1.5])
    writer.add_array("flags", [True, False])
    writer.add_array("texts", ["a", "", "bc"])


def main() -> None:
    random = np.random.default_rng(0)
    path = Path(__file__).parent / "fixtures/formats.gguf"
    writer = gguf.GGUFWriter(path, "none", split_max_tensors=len(TYPES), small_first_shard=True)
    add_keys(writer)
    with np.errstate(all="ignore"):
        for name in TYPES:
            kind = gguf.GGMLQuantizationType[name]
            blocks = random_blocks(kind, random)
            writer.add_tensor(name, blocks, raw_dtype=kind)
            writer.add_tensor(f"{name}.decoded", gguf.dequantize(blocks, kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
