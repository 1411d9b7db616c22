"""This build beside another (--against). Weights and tokens are random, and drafts are off.

A shared host's speed drifts by more than two builds differ. So both stay loaded, and answer the
same short requests by turns.
"""

import json
import statistics
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from harness import RANDOM_SAMPLING, Harness, Words, main
from loopback_server import fetch, running_server

ROUNDS = 8


def _rate(port: int, tokens: int, seed: int) -> float:
    start = time.monotonic()
    fetch(port, "/v1/completions", {"prompt": [3 + seed], "max_tokens": tokens, "seed": seed})
    return tokens / (time.monotonic() - start)


def _by_turns(programs: Sequence[Path], flags: Words, tokens: int) -> list[list[float]]:
    """The rates of each program, in each round."""
    with ExitStack() as servers:
        ports = []
        for program in programs:
            words = [str(word) for word in (program, "serve", *flags)]
            ports.append(servers.enter_context(running_server(words))[1])
            _rate(ports[-1], tokens, ROUNDS)  # it has loaded and settled before the next starts
        rates: dict[int, list[float]] = {port: [] for port in ports}
        for seed in range(ROUNDS):
            for port in reversed(ports) if seed % 2 else ports:
                rates[port].append(_rate(port, tokens, seed))
    return list(rates.values())


def _other(harness: Harness) -> Path:
    return harness.against or sys.exit("name the other build's program with --against")


def _compare(harness: Harness, model: Path, vram: str, tokens: int) -> None:
    flags: Words = ["-m", model, "-c", 4096, "--vram", vram, *RANDOM_SAMPLING]
    flags = [*flags, "--set", "policies.draft.plugin=none"]
    # Each starts first once, since the first may get better pages of RAM.
    ours, others = _by_turns([harness.program, _other(harness)], flags, tokens)
    later_others, later_ours = _by_turns([_other(harness), harness.program], flags, tokens)
    _print_gains(ours + later_ours, others + later_others)


def _print_gains(ours: Sequence[float], others: Sequence[float]) -> None:
    gains = [our / other - 1 for our, other in zip(ours, others, strict=True)]
    low, median, high = statistics.quantiles(gains)
    print("each round:", *(f"{gain:+.1%}" for gain in gains))
    print(
        f"{statistics.median(ours):.2f} tok/s against {statistics.median(others):.2f}: "
        f"{median:+.1%}, with quartiles of {low:+.1%} and {high:+.1%}"
    )


def dense(harness: Harness) -> None:
    """Llama 3.1 70B Q4_K_M with 24 GiB."""
    _compare(harness, harness.only_model("llama-3.1-70b", "Q4_K_M"), "24GiB", 6)


def prompt(harness: Harness) -> None:
    """Its prompt of 4,096 tokens. Each build is loaded anew, since a server keeps old prompts."""
    model = harness.only_model("llama-3.1-70b", "Q4_K_M")
    work = ["-n", 0, "--prompts", 512 if harness.rehearsal else 4096, "--repeats", 2]
    programs = [harness.program, _other(harness)]
    rates: list[list[float]] = [[], []]
    for turn in (0, 1, 1, 0, 0, 1):
        words = [programs[turn], "bench", "-m", model, "--json", *work]
        report = json.loads(harness.run(words, "24GiB"))
        rates[turn].append(report["measurements"][0]["tokens_per_second"])
    _print_gains(*rates)


def resident(harness: Harness) -> None:
    """The 8B in VRAM."""
    _compare(harness, harness.only_model("llama-3.1-8b", "Q4_K_M"), "24GiB", 64)


def qwen3(harness: Harness) -> None:
    """Qwen3 30B-A3B Q8_0 with 12 GiB."""
    _compare(harness, harness.only_model("qwen3-30b-a3b", "Q8_0"), "12GiB", 64)


def gpt_oss(harness: Harness) -> None:
    """A third of gpt-oss-120b's layers with 9 GiB, since RAM cannot hold all of them twice."""
    _compare(harness, harness.only_model("gpt-oss-120b", "MXFP4", layers=12), "9GiB", 96)


if __name__ == "__main__":
    sys.exit(main(__doc__, [dense, prompt, resident, qwen3, gpt_oss]))
