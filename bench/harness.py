"""Runs spillway and llama.cpp on the same made-up model, and on a card of the same size."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
Words = Sequence[object]


class Harness:
    def __init__(self, options: argparse.Namespace) -> None:
        self.program: Path = options.program
        self.llama: Path | None = options.llama
        self.threads: int = options.threads
        self.output: Path = options.output
        self._folder: Path = options.folder
        self._models: dict[tuple[str, str], Path] = {}

    def model(self, shape: str, mix: str = "Q4_K_M") -> Path:
        """Written at its first use, and kept until the run ends."""
        if (shape, mix) not in self._models:
            path = self._folder / f"{shape}-{mix}.gguf"
            self.run([self.program, "synth", "--shape", shape, "--type", mix, "-o", path])
            self._models[shape, mix] = path
        return self._models[shape, mix]

    def run(self, words: Words, vram: str | None = None) -> str:
        holder: Words = [self.program, "bench", "--leave-vram", vram, "--"] if vram else []
        done = subprocess.run(
            [str(word) for word in (*holder, *words)],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode != 0:
            raise RuntimeError(f"{' '.join(map(str, words))} failed:\n{done.stderr[-1500:]}")
        return done.stdout

    def seconds(self, words: Words, vram: str) -> float:
        """From the start of the process to its first byte of output."""
        timer: Words = [sys.executable, __file__, *words]
        return float(self.run(timer, vram))

    def bench(self, title: str, model: Path, *flags: object, vram: str | None = None) -> Any:
        report = json.loads(self.run([self.program, "bench", "-m", model, "--json", *flags], vram))
        widths = ", ".join(f"{road} {rate / 1e9:.1f}" for road, rate in report["roads"].items())
        tiers = ", ".join(f"{tier} {size / 1e9:.2f}" for tier, size in report["bytes"].items())
        print(f"spillway, {title}: GB in {tiers}; peak RAM {report['peak_ram'] / 1e9:.2f} GB")
        print(f"  roads in GB/s: {widths}")
        for row in report["measurements"]:
            rates = ", ".join(f"{k} {v / 1e9:.2f}" for k, v in row["bytes_per_second"].items() if v)
            print(
                f"  {row['work']}: {row['tokens_per_second']:.2f} tok/s, "
                f"{row['seconds_per_pass']:.4f} s a pass; GB/s: {rates}; "
                f"ring {row['ring_bytes'] / 2**20:.0f} MiB"
            )
        return report

    def llama_bench(self, model: Path, *flags: object, vram: str | None = None) -> None:
        if self.llama is None:
            return
        words = [self.llama / "llama-bench", "-m", model, "-t", self.threads, "-fa", "on", *flags]
        print("llama.cpp,", *flags)
        for row in json.loads(self.run([*words, "-o", "json"], vram)):
            work = f"prompt of {row['n_prompt']}" if row["n_prompt"] else "decode"
            print(f"  {work}: {row['avg_ts']:.2f} tok/s, {row['n_gpu_layers']} layers on the GPU")


@contextmanager
def _timed(name: str) -> Iterator[None]:
    print(f"\n## {name}")
    start = time.monotonic()
    yield
    print(f"({time.monotonic() - start:.0f} s)")


def main(description: str | None, benchmarks: Sequence[Callable[[Harness], None]]) -> int:
    named = {benchmark.__name__.replace("_", "-"): benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser(
        description=description,
        epilog="\n".join(f"{name}: {benchmark.__doc__}" for name, benchmark in named.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="+", choices=named)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/spillway")
    parser.add_argument("--llama", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--folder", type=Path, default="/dev/shm", help="for the models")
    parser.add_argument("--output", type=Path, default=".", help="for plots")
    options = parser.parse_args()
    status = 0
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        options.folder = Path(folder)
        harness = Harness(options)
        for name in options.names:
            with _timed(name):
                try:
                    named[name](harness)
                except RuntimeError as failure:
                    print(failure)
                    status = 1
    return status


def _time_first_byte(words: list[str]) -> None:
    start = time.monotonic()
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        first = process.stdout.read(1)
        seconds = time.monotonic() - start
        process.stdout.read()
    if process.returncode != 0 or not first:
        sys.exit(f"{words[0]} gave no token")
    print(seconds)


if __name__ == "__main__":
    _time_first_byte(sys.argv[1:])
