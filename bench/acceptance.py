"""Tokens kept per pass against the size of the tree, greedy, for a pair of trained models."""

import argparse
import json
import re
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import ROOT

SETS = {"mt_bench": "turns", "humaneval_prompts": "prompt", "gsm8k_test_100": "question"}
CHATML = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
TOKENS = 64
# The tokens and the main model's passes for one prompt.
Count = Callable[[str], tuple[int, int]]


def read_prompts(folder: Path, name: str, count: int) -> list[str]:
    """Spread evenly through the set, which is sorted by subject."""
    rows = [json.loads(line) for line in (folder / f"{name}.jsonl").read_text().splitlines()]
    fields = [row[SETS[name]] for row in rows[:: len(rows) // count][:count]]
    return [field[0] if isinstance(field, list) else field for field in fields]


def run(words: Sequence[object]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, errors="replace", check=True
    )


def count_ours(options: argparse.Namespace, nodes: int, prompt: str) -> tuple[int, int]:
    words = [options.program, "run", "-m", options.model, "--draft-model", options.draft]
    words += ["--set", f"policies.draft={{nodes: {nodes}, depth: 32}}", "--raw", "--special"]
    answer = run([*words, "-t", 0, "-n", TOKENS, "-c", 2048, "--json", "-p", prompt])
    stats = json.loads(answer.stdout)["stats"]
    return stats["generated_tokens"], stats["passes"]


def count_llama(options: argparse.Namespace, prompt: str) -> tuple[int, int]:
    words = [options.llama / "llama-speculative", "-m", options.model, "-md", options.draft]
    words += ["--spec-draft-n-max", 32, "--spec-draft-p-min", 0, "-ngl", 99, "-ngld", 99, "-t", 1]
    answer = run([*words, "--temp", 0, "-n", TOKENS, "-c", 2048, "--no-escape", "-p", prompt])
    found = dict(re.findall(r"(n_predict|n_accept) += (\d+)$", answer.stderr, re.MULTILINE))
    # Each pass gives the tokens that it accepted, and one of its own.
    return int(found["n_predict"]), int(found["n_predict"]) - int(found["n_accept"])


def print_row(title: str, count: Count, sets: list[list[str]], jobs: int) -> None:
    prompts = [prompt for prompts in sets for prompt in prompts]
    with ThreadPoolExecutor(jobs) as pool:
        counts = dict(zip(prompts, pool.map(count, prompts), strict=True))
    cells = [
        f"{sum(counts[p][0] for p in group) / sum(counts[p][1] for p in group):.2f}"
        for group in (*sets, prompts)
    ]
    print("|", " | ".join([title, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("draft", type=Path)
    parser.add_argument("--prompts", type=Path, default=ROOT.parent / "shared/data/prompts")
    parser.add_argument("--count", type=int, default=10, help="prompts from each set")
    parser.add_argument("--format", default=CHATML, help="of one user turn, with {} for the text")
    parser.add_argument("--nodes", type=int, nargs="+", default=[8, 32, 64, 128, 256])
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/spillway")
    parser.add_argument("--llama", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    sets = [
        [options.format.format(text) for text in read_prompts(options.prompts, name, options.count)]
        for name in SETS
    ]
    print("|", " | ".join(["Draft", *SETS, "all"]), "|")
    if options.llama:
        print_row("llama.cpp, chain of 32", partial(count_llama, options), sets, options.jobs)
    for nodes in options.nodes:
        print_row(f"{nodes} nodes", partial(count_ours, options, nodes), sets, options.jobs)


if __name__ == "__main__":
    main()
