"""Prints the time and the peak memory of each kind of job, at one size and at ten times that.

Usage: growth.py [--program PROGRAM] SMALL_MODEL [MODEL_FOR_ITS_VOCABULARY...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import ROOT, Words

SENTENCE = "Tom and Lily saw a big red dog. "


def prompt(model: Path, scratch: Path, sentences: int) -> Words:
    scratch.write_text(SENTENCE * sentences)
    return ["run", "-m", model, "--raw", "-f", scratch, "-n", 1, "-c", 32 * sentences]


def batch(model: Path, scratch: Path, lines: int) -> Words:
    requests = (json.dumps({"prompt": f"{number} dogs ran"}) for number in range(lines))
    scratch.write_text("\n".join(requests))
    return ["batch", "-m", model, "-f", scratch, "-o", scratch.with_suffix(".out"), "-n", 4]


def layers(program: Path, scratch: Path, count: int) -> Words:
    measure([program, "synth", "--shape", "tiny-llama", "--layers", count, "-o", scratch])
    return ["run", "-m", scratch, "--raw", "-p", "a", "-n", 8, "-c", 64]


def repetition(model: Path, character: str, scratch: Path, count: int) -> Words:
    scratch.write_text(character * count)
    return ["tokenize", "-m", model, "-f", scratch]


def measure(words: Words) -> str:
    start = time.monotonic()
    with tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL, stderr=errors)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        if child.returncode != 0:
            errors.seek(0)
            sys.exit(errors.read())
    return f"{time.monotonic() - start:.2f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/spillway")
    parser.add_argument("model", type=Path)
    parser.add_argument("vocabularies", type=Path, nargs="*")
    options = parser.parse_args()

    jobs: list[tuple[str, int, Callable[[Path, int], Words]]] = [
        ("sentences in a prompt", 100, partial(prompt, options.model)),
        ("lines in a batch", 10_000, partial(batch, options.model)),
        ("layers of 9 tensors", 100, partial(layers, options.program)),
    ]
    jobs += [
        (f"times {character!r} in {model.name}", 100_000, partial(repetition, model, character))
        for model in [options.model, *options.vocabularies]
        for character in "a 1\n"
    ]
    for unit, usual, prepare in jobs:
        figures = []
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                figures.append(measure([options.program, *prepare(Path(folder) / "job", size)]))
        print(f"{usual:,} {unit}: {figures[0]}; ten times that: {figures[1]}", flush=True)


if __name__ == "__main__":
    main()
