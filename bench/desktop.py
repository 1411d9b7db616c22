"""What carries over to a desktop. Weights and tokens are random, and drafts are off."""

import statistics
import sys
from pathlib import Path

import experts
from harness import Harness, main
from speed import CARD, LARGE, LLAMA_ONE_BATCH, LLAMA_TUNED

THREADS = 6
PASS_SIZES = (1, 2, 4, 5, 8, 9, 16, 32, 33, 64, 128, 129, 256, 512, 513, 1024, 4096)


def _products(harness: Harness, path: str) -> list[object]:
    return [] if harness.rehearsal else ["--set", f"kernels.device.options.products={path}"]


def desktop(harness: Harness) -> None:
    """6 threads, AVX2 and the 8-bit products. Name a llama.cpp that is built for AVX2."""
    cpu = f"kernels.host.options={{threads: {THREADS}, instructions: avx2}}"
    held = ["--set", cpu, *_products(harness, "int8")]
    with harness.on_threads(THREADS):
        model = harness.only_model(LARGE, "Q4_K_M")
        harness.bench("desktop", model, "-n", 16, "--prompts", 512, *held, vram=CARD)
        harness.llama_bench(model, *LLAMA_TUNED, "-p", 512, "-n", 8, "-r", 1, vram=CARD)
        experts.compare_qwen3(harness, 128, experts.PROMPT, *held)


def int8(harness: Harness) -> None:
    """The 8B in VRAM: a prompt of 4,096 tokens on the 8-bit products, and on the default ones."""
    model = harness.model("llama-3.1-8b")
    for path in ("int8", "fixed"):
        harness.bench(path, model, "-n", 0, "--prompts", 4096, *_products(harness, path))
    harness.llama_bench(model, *LLAMA_ONE_BATCH, "-r", 3)


def formats(harness: Harness) -> None:
    """The 8B on the CPU alone with AVX2, by turns. Name an ik_llama.cpp that is built for AVX2."""
    options = f"{{threads: {harness.threads}, instructions: avx2}}"
    kernels = ["--set", f"kernels.device={{plugin: kernels-cpu, options: {options}}}"]
    for mix in ("IQ2_XS", "IQ3_XXS", "Q4_K"):
        model = harness.only_model("llama-3.1-8b", mix)
        rates: dict[str, list[float]] = {"spillway": [], "the peer": [], "repacked": []}
        for _ in range(3):
            report = harness.bench(mix, model, "-n", 16, "--prompts", 0, "--repeats", 1, *kernels)
            rates["spillway"].append(report["measurements"][0]["tokens_per_second"])
            for repack, name in enumerate(("the peer", "repacked")):
                work = ["-ngl", 0, "-p", 0, "-n", 16, "-r", 1, "--run-time-repack", repack]
                rates[name] += harness.llama_bench(model, *work).values()
        medians = (f"{name} {statistics.median(each):.2f}" for name, each in rates.items() if each)
        print(f"{mix}, medians in tok/s:", ", ".join(medians))


def _sweep(harness: Harness, model: Path, path: str, vram: str | None) -> None:
    sizes = [size for size in PASS_SIZES if size <= 513 or not harness.rehearsal]
    work = ["-n", 0, "--prompts", ",".join(map(str, sizes)), *_products(harness, path)]
    rows = harness.bench(path, model, *work, vram=vram)["measurements"]
    seconds = {size: size / row["tokens_per_second"] for size, row in zip(sizes, rows, strict=True)}
    ratio, fewer, more = max(
        (seconds[fewer] / seconds[more], fewer, more)
        for fewer in sizes
        for more in sizes
        if fewer < more
    )
    print(f"  at worst, {fewer} tokens take {ratio:.2f} times as long as {more} (target: 1.05)")


def passes(harness: Harness) -> None:
    """Whether a pass of fewer tokens is ever slower than one of more, on both sides of each step."""
    for shape, mix, vram in (("llama-3.1-8b", "Q4_K_M", None), ("qwen3-30b-a3b", "Q8_0", "12GiB")):
        for path in ("fixed", "timed"):
            _sweep(harness, harness.only_model(shape, mix), path, vram)


if __name__ == "__main__":
    sys.exit(main(__doc__, [desktop, int8, formats, passes]))
