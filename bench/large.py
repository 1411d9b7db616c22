"""The largest models in their published mixes, on 24 GiB and a simulated drive of 7 GB/s.

Weights and tokens are random, and drafts are off. Each file is a folded one, of 10 to 14 GB.
"""

import sys
from pathlib import Path
from typing import Any

from drive import DRIVE
from harness import Harness, Words, main

CARD = "24GiB"
DRIVE_BYTES_PER_SECOND = 7e9
SHORT, LONG, PROMPT = 16, 65536, 16384
# With a quarter of GLM's experts in neither cache, even the least popular quarter takes a tenth
# of the choices.
MILD_SKEW = 0.33


def _qwen(harness: Harness) -> tuple[Path, Words]:
    model = harness.only_model("qwen3.8-flash-next", "UD-Q4_K_XL", folded=True)
    return model, _machine(harness, "64GiB")


def _glm(harness: Harness, skew: float = 0) -> tuple[Path, Words]:
    model = harness.only_model("glm-5.3-flash", "UD-Q2_K_XL", skew, folded=True)
    return model, _machine(harness, "56GiB")


def _machine(harness: Harness, ram: str) -> Words:
    small = ["--set", "tiers.host.experts=3MB"] if harness.rehearsal else []
    return [*DRIVE, "--ram", ram, *small]


def _measure(
    harness: Harness, model: Path, machine: Words, tokens: int, filled: list[int], prompt: int = 0
) -> Any:
    """Decodes once more than `filled` asks for, first, so that the caches have settled."""
    shrink = 128 if harness.rehearsal else 1
    contexts = ",".join(str(max(count // shrink, SHORT)) for count in [SHORT, *filled])
    work = ["-n", 16 if harness.rehearsal else tokens, "--filled", contexts]
    work += ["--prompts", prompt // shrink, "--repeats", 1]
    report = harness.bench("defaults", model, *machine, *work, vram=CARD)
    del report["measurements"][0]
    return report


def _decode(harness: Harness, model: Path, machine: Words, tokens: int) -> tuple[float, Any]:
    report = _measure(harness, model, machine, tokens, [SHORT, LONG], PROMPT)
    short, long, _ = (row["tokens_per_second"] for row in report["measurements"])
    print(f"long context: {1 - long / short:.0%} slower; the target is at most 15%")
    return short, report


def _start(harness: Harness, model: Path, machine: Words) -> None:
    """After a benchmark, whose survey of the machine it reuses."""
    prompt = ["-n", 1, "-p", "Hello", "--ignore-eos"]
    seconds = harness.seconds(
        [harness.program, "run", "--raw", "-m", model, *machine, *prompt], CARD
    )
    print(f"start to first token: {seconds:.1f} s")


def qwen(harness: Harness) -> None:
    """Qwen3.8-Flash-Next with 64 GiB of RAM: decoding, with a long context too, a prompt, the start."""
    model, machine = _qwen(harness)
    rate, _ = _decode(harness, model, machine, 160)
    print(f"decoding: {rate:.1f} tok/s; the target is 55")
    _start(harness, model, machine)


def _limit(report: Any, chosen_share: float) -> float:
    """In tokens per second. With even routing, a token reads that share of each tier's experts."""
    sizes, roads = report["bytes"], report["roads"]
    drive = sizes["storage"] * chosen_share / DRIVE_BYTES_PER_SECOND
    # What is not in VRAM goes through the CPU or over the link, alone or side by side.
    from_ram = max(roads["host"], roads["link"], roads["host_shared"] + roads["link_shared"])
    host = (sizes["host"] + sizes["storage"]) * chosen_share / from_ram if from_ram else 0
    device = report["measurements"][0]["bytes_per_second"]["device"]
    device *= report["measurements"][0]["seconds_per_pass"] / roads["device"]
    seconds = {"drive": drive, "RAM": host, "device": device}
    print(
        "ms for a token:", ", ".join(f"{road} {1e3 * time:.2f}" for road, time in seconds.items())
    )
    return float(1 / max(seconds.values()))


def glm(harness: Harness) -> None:
    """GLM-5.3-Flash with 56 GiB of RAM: the same."""
    model, machine = _glm(harness)
    rate, report = _decode(harness, model, machine, 48)
    chosen_share = 4 / 32 if harness.rehearsal else 8 / 288
    limit = DRIVE_BYTES_PER_SECOND / (report["bytes"]["storage"] * chosen_share)
    print(f"decoding: {rate / limit:.0%} of the drive's {limit:.1f} tok/s; the target is 85%")
    _start(harness, model, machine)


def glm_skewed(harness: Harness) -> None:
    """The same with skewed routing: decoding, and a prompt of 16,384 tokens."""
    model, machine = _glm(harness, MILD_SKEW)
    *_, decode, prompt = _measure(harness, model, machine, 128, [SHORT] * 2, PROMPT)["measurements"]
    read = 1 - decode["experts"]["hit_rate"] - decode["experts"]["host_hit_rate"]
    print(
        f"decoding: {decode['tokens_per_second']:.1f} tok/s with {read:.1%} of the choices from "
        "the drive; the target is 20 with 10% or more"
    )
    print(f"prompt: {prompt['tokens_per_second']:.0f} tok/s; the target is 2,500")


def deepseek(harness: Harness) -> None:
    """DeepSeek V4-Flash with 56 GiB of RAM: decoding, and a prompt of 16,384 tokens."""
    model = harness.only_model("deepseek-v4-flash", "IQ2XXS-w2Q2K", folded=True)
    report = _measure(harness, model, _machine(harness, "56GiB"), 96, [SHORT], PROMPT)
    decode, prompt = (row["tokens_per_second"] for row in report["measurements"])
    limit = _limit(report, 4 / 32 if harness.rehearsal else 6 / 256)
    print(f"decoding: {decode / limit:.0%} of the limit of {limit:.1f} tok/s; the target is 80%")
    print(f"prompt: {prompt:.0f} tok/s; the target is 2,500")


if __name__ == "__main__":
    sys.exit(main(__doc__, [qwen, glm, glm_skewed, deepseek]))
