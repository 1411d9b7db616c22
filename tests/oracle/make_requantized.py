"""Writes requantized/: one matrix of the wide story model in each IQ type and MXFP4, and the
perplexity that llama.cpp gives the Q8_0 file with that matrix in it. Whole files are too large.

    pip install gguf
    python make_requantized.py FOLDER_OF_LLAMA_CPP_PROGRAMS
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf

OUT = Path(__file__).parent / "requantized"
DATA = Path(__file__).parents[3] / "shared/data"
MODEL = DATA / "stories260K/stories-wide-Q8_0.gguf"
MATRIX = "blk.0.attn_v.weight"
CHUNKS = 8
TYPES = "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS MXFP4"


def run(program, *arguments):
    command = [Path(sys.argv[1]) / program, *map(str, arguments)]
    done = subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def main():
    OUT.mkdir(exist_ok=True)
    text = ["-f", DATA / "wikitext-2/wiki.test.raw", "-c", 128, "--chunks", CHUNKS, "-t", 1]
    cases = []
    with tempfile.TemporaryDirectory() as scratch:
        importance, patched = Path(scratch) / "imatrix.gguf", Path(scratch) / "patched.gguf"
        run("llama-imatrix", "-m", MODEL, *text, "-o", importance)
        for name in TYPES.split():
            choice = ["--imatrix", importance, "--tensor-type", f"{MATRIX}={name}"]
            run("llama-quantize", "--allow-requantize", *choice, MODEL, patched, "Q8_0", 1)
            matrix = next(t for t in gguf.GGUFReader(patched).tensors if t.name == MATRIX)
            assert matrix.tensor_type.name == name
            (OUT / f"{name}.bin").write_bytes(matrix.data.tobytes())
            printed = run("llama-perplexity", "-m", patched, *text)
            perplexity = float(re.search(r"Final estimate: PPL = (\S+)", printed)[1])
            cases.append({"name": name, "type": int(matrix.tensor_type), "perplexity": perplexity})
    expected = {"matrix": MATRIX, "chunks": CHUNKS, "cases": cases}
    (OUT / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
