"""Streaming over one link and over two, on instances of kernels-cpu with simulated links.

It needs no GPU. The links are slow enough that the CPU's arithmetic hardly counts.
"""

import sys
from pathlib import Path

from harness import Harness, main

MACHINES = [[200], [200, 200], [200, 50], [50, 200]]  # MB/s


def _compare(harness: Harness, model: Path, *flags: object) -> None:
    alone = 0.0
    for links in MACHINES:
        options = f"{{threads: 1, simulate_link: {links}}}"
        report = harness.bench(
            f"links of {links} MB/s",
            model,
            *("--set", f"kernels.device={{plugin: kernels-cpu, options: {options}}}"),
            *("--set", "kernels.host.plugin=none", "--vram", "400MiB"),
            *("-n", 8, "--prompts", 0, "--repeats", 1, *flags),
        )
        speed = report["measurements"][0]["tokens_per_second"]
        alone = alone or speed
        print(f"  {speed / alone:.2f} times the faster link alone")


def dense(harness: Harness) -> None:
    """Every tile crosses a link in every pass."""
    _compare(harness, harness.model("smollm2-135m", "Q8_0"), "--set", "tiers.device.weights=0")


def experts(harness: Harness) -> None:
    """Nearly every expert that is chosen crosses a link."""
    model = harness.model("qwen3-30b-a3b", "Q4_K_M", layers=2)
    _compare(harness, model, "--vram", "800MiB", "--set", "tiers.device.experts=24MiB")


if __name__ == "__main__":
    sys.exit(main(__doc__, [dense, experts]))
