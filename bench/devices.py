"""One device against two, all simulated. It needs no GPU."""

import sys
from pathlib import Path

from harness import Harness, main

MACHINES = [[200], [200, 200], [200, 50], [50, 200]]  # MB/s
CARD_LINKS = [[25], [25, 25], [12.6, 12.6], [25, 6.3], [25, 3.2], [25, 25, 25]]  # GB/s


# On instances of kernels-cpu, whose links are slow enough that their arithmetic hardly counts.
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


def cards(harness: Harness) -> None:
    """Ten layers of the 70B on simulated RTX 3090s of 5 GiB: one, two and three."""
    model = harness.model("llama-3.1-70b", layers=10)
    plugin = harness.plugin("gpu-simulated")
    memory = ["--set", "tiers.device.weights=1MiB"] if harness.rehearsal else ["--vram", "5GiB"]
    for links in CARD_LINKS[: 2 if harness.rehearsal else None]:
        device = f"kernels.device={{plugin: {plugin}, options: {{link: {links}}}}}"
        flags = ["--set", device, "--set", "kernels.host.plugin=none", *memory]
        harness.bench(f"links of {links} GB/s", model, "-n", 32, "--prompts", "512,4096", *flags)


if __name__ == "__main__":
    sys.exit(main(__doc__, [dense, experts, cards]))
