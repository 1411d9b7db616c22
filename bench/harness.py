"""Runs spillway and llama.cpp on the same made-up model, and on a card of the same size."""

import argparse
import io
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
Rates = dict[str, float]  # tokens per second, of "decode" and "prompt"

# How llama.cpp may keep the weights that stay in RAM.
LOADINGS: dict[str, Words] = {
    "mapped": ["--load-mode", "mmap"],
    "pinned": ["--load-mode", "none"],
    "repacked": ["--load-mode", "mmap", "--no-host", 1],
}
# The seed all but decides the text. So it does not loop, it routes evenly, and it stays the same
# when the logits are rounded differently.
RANDOM_SAMPLING: Words = ["--temperature", 100, "--top-k", 0, "--top-p", 1, "--ignore-eos"]
STAND_INS = {
    "qwen3-30b-a3b": "tiny-qwen3moe",
    "gpt-oss-120b": "tiny-gpt-oss",
    "qwen3.8-flash-next": "tiny-qwen4exp",
    "glm-5.3-flash": "tiny-glm5-next",
    "deepseek-v4-flash": "tiny-deepseek4",
}


class CommandError(RuntimeError):
    def __init__(self, words: Words, status: int, errors: str) -> None:
        super().__init__(f"{' '.join(map(str, words))} ended with {status}:\n{errors[-1500:]}")
        self.status = status


class Harness:
    def __init__(self, options: argparse.Namespace) -> None:
        self.program: Path = options.program
        self.llama: Path | None = options.llama
        self.against: Path | None = options.against
        self.threads: int = options.threads
        self.output: Path = options.output
        self.peer_only: bool = options.peer_only
        self.loadings: list[str] | None = options.loadings
        self.failed = False
        self.figures: list[dict[str, object]] = []
        self.rehearsal: bool = options.rehearse
        self._limit: int = options.limit
        self._folder: Path = options.folder
        self._models: dict[tuple[str, str, float, bool, int], Path] = {}

    def model(
        self,
        shape: str,
        mix: str = "Q4_K_M",
        skew: float = 0,
        folded: bool = False,
        layers: int = 0,
    ) -> Path:
        """Written at its first use, and kept until the run ends."""
        key = (shape, mix, skew, folded, layers)
        if key not in self._models:
            path = self._folder / f"{shape}-{mix}-{skew}-{layers}{'-folded' * folded}.gguf"
            made = STAND_INS.get(shape, "tiny-llama") if self.rehearsal else shape
            start = time.monotonic()
            flags: list[object] = ["--skew", skew] if skew else []
            if layers:
                flags += ["--layers", layers]
            if folded:
                flags += ["--fold", "128KiB" if self.rehearsal else "32MiB"]
            self.run([self.program, "synth", "--shape", made, "--type", mix, *flags, "-o", path])
            print(f"{made} {mix}: {path.stat().st_size / 1e9:.2f} GB {_since(start)}")
            self._models[key] = path
        return self._models[key]

    def only_model(
        self, shape: str, mix: str, skew: float = 0, folded: bool = False, layers: int = 0
    ) -> Path:
        """Removes the others first, since they may lie in RAM."""
        for other in self._models.keys() - {(shape, mix, skew, folded, layers)}:
            self._models.pop(other).unlink()
        return self.model(shape, mix, skew, folded, layers)

    def plugin(self, name: str) -> Path:
        """One of those in bench/, which are built beside the program."""
        return self.program.resolve().parent.parent / f"lib/bench-plugins/{name}.so"

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A command that fails is reported, and the run goes on after this block."""
        try:
            yield
        except CommandError as error:
            print(error)
            self.failed = True

    @contextmanager
    def on_threads(self, count: int) -> Iterator[None]:
        """Holds llama.cpp to so many within this block."""
        usual, self.threads = self.threads, count
        try:
            yield
        finally:
            self.threads = usual

    def run(self, words: Words, vram: str | None = None) -> str:
        held = vram and not self.rehearsal
        holder: Words = [self.program, "bench", "--leave-vram", vram, "--"] if held else []
        limit: Words = ["timeout", "--foreground", "--kill-after", 5, self._limit]
        done = subprocess.run(
            [str(word) for word in (*holder, *limit, *words)],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode != 0:
            raise CommandError(words, done.returncode, done.stderr)
        return done.stdout

    def _record(self, words: Words, vram: str | None, work: str, **figure: float) -> None:
        command = " ".join(word.name if isinstance(word, Path) else str(word) for word in words)
        self.figures.append({"command": command, "vram": vram, "work": work, **figure})

    def seconds(self, words: Words, vram: str) -> float:
        """From the start of the process to its first byte of output."""
        timer: Words = [sys.executable, __file__, *words]
        seconds = float(self.run(timer, vram))
        self._record(words, vram, "first token", seconds=seconds)
        return seconds

    def bench(self, title: str, model: Path, *flags: object, vram: str | None = None) -> Any:
        if self.rehearsal and vram:
            flags = (*flags, "--set", "tiers.device.experts=2MB")
        start = time.monotonic()
        words = [self.program, "bench", "-m", model, "--json", *flags]
        report = json.loads(self.run(words, vram))
        widths = ", ".join(f"{road} {rate / 1e9:.1f}" for road, rate in report["roads"].items())
        tiers = ", ".join(f"{tier} {size / 1e9:.2f}" for tier, size in report["bytes"].items())
        print(f"spillway, {title}: GB in {tiers}; peak RAM {report['peak_ram'] / 1e9:.2f} GB")
        print(f"  roads in GB/s: {widths} {_since(start)}")
        for row in report["measurements"]:
            self._record(words, vram, row["work"], tokens_per_second=row["tokens_per_second"])
            rates = ", ".join(f"{k} {v / 1e9:.2f}" for k, v in row["bytes_per_second"].items() if v)
            print(
                f"  {row['work']}: {row['tokens_per_second']:.2f} tok/s, "
                f"{row['seconds_per_pass']:.4f} s a pass; GB/s: {rates}; "
                f"ring {row['ring_bytes'] / 2**20:.0f} MiB"
            )
            if experts := row.get("experts"):
                print(
                    f"    hit rate {experts['hit_rate']:.1%}, "
                    f"{experts['fetched_ahead']:.1%} fetched ahead; "
                    f"{experts['touched']} of {experts['count']} experts touched"
                )
                if experts.get("bytes_read"):
                    print(
                        f"    {experts['host_hit_rate']:.1%} hit in RAM; "
                        f"{experts['guesses_used']} guesses used, {experts['guesses_wasted']} wasted"
                    )
        return report

    def llama_bench(self, model: Path, *flags: object, vram: str | None = None) -> Rates:
        rates: Rates = {}
        if self.llama is None:
            return rates
        words = [self.llama / "llama-bench", "-m", model, "-t", self.threads, "-fa", 1, *flags]
        print("llama.cpp,", *flags)
        start = time.monotonic()
        for row in json.loads(self.run([*words, "-o", "json"], vram)):
            work = f"prompt of {row['n_prompt']}" if row["n_prompt"] else "decode"
            layers = "all" if row["n_gpu_layers"] < 0 else row["n_gpu_layers"]
            print(f"  {work}: {row['avg_ts']:.2f} tok/s, {layers} layers on the GPU")
            rates[work.split()[0]] = row["avg_ts"]
            self._record(words, vram, work, tokens_per_second=row["avg_ts"])
        print(f"  {_since(start)}")
        return rates

    def llama_batched(self, model: Path, *flags: object, vram: str) -> None:
        if self.llama is None:
            return
        words = [self.llama / "llama-batched-bench", "-m", model, "-t", self.threads, "-fa", "on"]
        lines = self.run([*words, *flags, "--output-format", "jsonl"], vram).splitlines()
        row = json.loads(next(line for line in lines if line.startswith("{")))
        print(f"llama.cpp: {row['speed_tg']:.2f} tok/s decoding, {row['speed_pp']:.0f} on prompts")


def _since(start: float) -> str:
    return f"({time.monotonic() - start:.0f} s)"


@contextmanager
def _timed(name: str) -> Iterator[None]:
    print(f"\n## {name}")
    start = time.monotonic()
    yield
    print(_since(start))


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
    parser.add_argument("--against", type=Path, help="in builds.py, another build's program")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--folder", type=Path, default="/dev/shm", help="for the models")
    parser.add_argument("--output", type=Path, default=".", help="for plots and JSON")
    parser.add_argument("--limit", type=int, default=0, help="seconds for each command")
    parser.add_argument("--rehearse", action="store_true", help="on tiny models, holding no VRAM")
    parser.add_argument("--peer-only", action="store_true", help="in experts.py and long-context")
    parser.add_argument("--loadings", nargs="+", choices=LOADINGS, help="in experts.py, to decode")
    options = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        options.folder = Path(folder)
        harness = Harness(options)
        for name in options.names:
            with _timed(name), harness.attempt():
                named[name](harness)
    return int(harness.failed)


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
