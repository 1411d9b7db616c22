"""Routed experts from a simulated drive of 7 GB/s and 80 µs. Weights and tokens are random."""

import json
import sys
from pathlib import Path

from harness import ROOT, Harness, Words, main

DRIVE: Words = ["--config", ROOT / "configs/simulated-drive.yaml"]
# Gives about the hit rates of trained models; see docs/policies.md.
TRAINED_SKEW = 1.35


def _measure(harness: Harness, model: Path, vram: int, ram: int, prompts: str) -> None:
    """Beside what `plan` predicts."""
    machine = [*DRIVE, "--ram", f"{ram}GiB"]
    if harness.rehearsal:
        machine += ["--set", "tiers.host.experts=4MB"]
        prompts = "512"
    work = ["-n", 64, "--prompts", prompts, "--repeats", 1]
    report = harness.bench("defaults", model, *machine, *work, vram=f"{vram}GiB")
    words = [harness.program, "plan", "-m", model, "--json", *machine]
    plan = json.loads(harness.run(words, f"{vram}GiB"))
    planned = {f"prompt of {row['tokens']}": row for row in plan["prompts"]}
    for row in report["measurements"]:
        rate = planned.get(row["work"], plan["decode"])["tokens_per_second"]
        print(
            f"  plan, {row['work']}: {rate:.2f} tok/s, {rate / row['tokens_per_second'] - 1:+.0%}"
        )


def qwen3(harness: Harness) -> None:
    """Qwen3 30B-A3B Q8_0 with 12 GiB of VRAM and 12 of RAM: decoding."""
    _measure(harness, harness.only_model("qwen3-30b-a3b", "Q8_0"), 12, 12, "0")


def gpt_oss(harness: Harness) -> None:
    """gpt-oss-120b with 8 GiB of VRAM and 16 of RAM: decoding, and prompts."""
    _measure(harness, harness.only_model("gpt-oss-120b", "MXFP4"), 8, 16, "4096,16384")


def skewed(harness: Harness) -> None:
    """Qwen3 with skewed routing, 6 GiB of VRAM and 6 of RAM, with and without reading ahead."""
    model = harness.only_model("qwen3-30b-a3b", "Q8_0", TRAINED_SKEW)
    for reads_ahead in ("true", "false"):
        policy = ["--set", f"policies.prefetch.options.read_ahead={reads_ahead}"]
        work = ["--ram", "6GiB", "-n", 192, "--prompts", 0]
        harness.bench(f"read_ahead: {reads_ahead}", model, *DRIVE, *policy, *work, vram="6GiB")


if __name__ == "__main__":
    sys.exit(main(__doc__, [qwen3, gpt_oss, skewed]))
