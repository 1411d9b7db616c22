"""The figures of docs/benchmarks.md. Weights are random, and drafts are off unless named."""

import json
import sys

from harness import LOADINGS, Harness, main

CARD = "24GiB"
LARGE = "llama-3.1-70b"
DECODE = ["-n", 24, "--prompts", 0]
LLAMA_FITTED = ["--fit-target", 384, "--fit-ctx", 512]  # as many layers as fit
LLAMA_TUNED = [*LLAMA_FITTED, *LOADINGS["pinned"]]
LLAMA_ONE_BATCH = ["-b", 4096, "-ub", 4096, "-p", 4096, "-n", 0]


def spilled(harness: Harness) -> None:
    """The 70B on 24 GiB: decoding and prompts."""
    model = harness.model(LARGE)
    harness.bench("defaults", model, "-n", 24, "--prompts", "512,4096", "--repeats", 2, vram=CARD)
    harness.llama_bench(model, *LLAMA_TUNED, "-p", 512, "-n", 12, "-r", 2, vram=CARD)
    roomy = ["--fit-target", 768, "--load-mode", "none"]
    harness.llama_bench(model, *roomy, *LLAMA_ONE_BATCH, "-r", 1, vram=CARD)


def repacked(harness: Harness) -> None:
    """The same decoding, with llama.cpp's weights rearranged for the CPU rather than pinned."""
    model = harness.model(LARGE)
    flags = [*LLAMA_FITTED, *LOADINGS["repacked"], "-p", 0, "-n", 6, "-r", 2]
    harness.llama_bench(model, *flags, vram=CARD)


def start(harness: Harness) -> None:
    """From the start of the process to the first token, with the file in memory."""
    common = ["-m", harness.model(LARGE), "-c", 4096, "-n", 1, "-p", "Hello", "--ignore-eos"]
    for cache in ("first", "second"):
        seconds = harness.seconds([harness.program, "run", "--raw", *common], CARD)
        print(f"spillway, {cache} start: {seconds:.2f} s")
    if harness.llama:
        quick = ["--no-warmup", "--no-display-prompt", "-no-cnv", "--fit", "off", "-ngl", 42]
        words = [harness.llama / "llama-completion", *common, *quick, "-t", harness.threads]
        print(f"llama.cpp, mapped: {harness.seconds(words, CARD):.2f} s")


def link_alone(harness: Harness) -> None:
    """Decoding with the host kernel slot empty."""
    flags = [*DECODE, "--set", "kernels.host.plugin=none"]
    harness.bench("link alone", harness.model(LARGE), *flags, vram=CARD)


def unused_context(harness: Harness) -> None:
    """A short prompt with a small and a large -c, by turns."""
    for context in (4096, 131072, 4096, 131072):
        harness.bench(f"-c {context}", harness.model(LARGE), *DECODE, "-c", context, vram=CARD)


def long_context(harness: Harness) -> None:
    """Decoding with 32,768 tokens in the context."""
    model = harness.model(LARGE)
    filled = 2048 if harness.rehearsal else 32768
    if not harness.peer_only:
        harness.bench("defaults", model, "-n", 12, "--prompts", 0, "--filled", filled, vram=CARD)
    # All of attention stays on the GPU, with the feed-forward weights of six layers.
    spill = ["-ngl", 99, "-ot", r"blk\.([6-9]|[1-7][0-9])\.ffn_(up|down|gate)\.=CPU"]
    # llama-bench would also copy the 11 GB of context to RAM. A longer batch may not fit.
    work = ["-b", 2048, "-ub", 2048, "-c", filled + 256, "-npp", filled, "-ntg", 8, "-npl", 1]
    harness.llama_batched(model, *LOADINGS["pinned"], "--fit", "off", *spill, *work, vram=CARD)


def resident(harness: Harness) -> None:
    """The 8B in VRAM."""
    model = harness.model("llama-3.1-8b")
    harness.bench("defaults", model, "-n", 256, "--prompts", 4096)
    harness.llama_bench(model, "-p", 0, "-n", 256, "-r", 3)
    for batch in (512, 2048, 4096):
        harness.llama_bench(model, "-b", 4096, "-ub", batch, "-p", 4096, "-n", 0, "-r", 3)


def cpu(harness: Harness) -> None:
    """The 1B on the CPU alone, by turns."""
    model = harness.model("llama-3.2-1b")
    for _ in range(3):
        kernels = ["--set", "kernels.device.plugin=kernels-cpu"]
        harness.bench("CPU", model, "-n", 128, "--prompts", 0, *kernels)
        harness.llama_bench(model, "-dev", "none", "-ngl", 0, "-p", 0, "-n", 128, "-r", 1)


def vram(harness: Harness) -> None:
    """Decoding against the card's size, measured and planned. Writes speed-by-vram.json."""
    model = harness.model(LARGE)
    points = []
    for size in (8, 16, 24, 32):
        card = f"{size}GiB"
        report = harness.bench(card, model, "-n", 2 * size, "--prompts", 0, vram=card)
        plan = json.loads(harness.run([harness.program, "plan", "-m", model, "--json"], card))
        measured = report["measurements"][0]["tokens_per_second"]
        planned = plan["decode"]["tokens_per_second"]
        print(f"  planned: {planned:.2f} tok/s, {planned / measured - 1:+.1%}")
        points.append({"vram_gib": size, "measured": measured, "planned": planned})
    (harness.output / "speed-by-vram.json").write_text(json.dumps(points))


def trees(harness: Harness) -> None:
    """A pass over a tree, a whole round of drafting, and what a useless draft costs."""
    model = harness.model(LARGE)
    draft = ["--draft-model", harness.model("llama-3.2-1b"), "--set", "policies.draft.plugin=none"]
    harness.bench("no draft", model, *DECODE, "--tree", 256, vram=CARD)
    harness.bench("useless draft, self-tuned", model, *DECODE, *draft, vram=CARD)
    forced = ["--set", "policies.draft={nodes: 256, depth: 16}", "-n", 8, "--prompts", 0]
    harness.bench("256 nodes, depth 16", model, *draft, *forced, vram=CARD)


def batch(harness: Harness) -> None:
    """64 prompts of 64 tokens, with 32 new tokens each."""
    model = harness.model(LARGE)
    work = ["--batch", 64, "-n", 32, "--filled", 0, "--prompts", 0]
    harness.bench("defaults", model, *work, vram=CARD)
    spill = ["-ngl", 99, "-ot", r"blk\.(2[2-9]|[3-7][0-9])\.ffn_(up|down|gate)\.=CPU"]
    work = ["-c", 64 * 256, "-npp", 64, "-ntg", 32, "-npl", 64]
    harness.llama_batched(model, *LOADINGS["pinned"], *spill, *work, vram=CARD)


def skipping(harness: Harness) -> None:
    """Decoding with 20 of 80 layers skipped, and with none."""
    layers = 1 if harness.rehearsal else 20
    skip = ["--set", f"policies.skip={{plugin: skip-policy, options: {{layers: {layers}}}}}"]
    harness.bench("none skipped", harness.model(LARGE), *DECODE, vram=CARD)
    harness.bench(f"{layers} skipped", harness.model(LARGE), *DECODE, *skip, vram=CARD)


def prefetch(harness: Harness) -> None:
    """Each strategy over three tiers, with a simulated drive of 7 GB/s and 80 microseconds."""
    drive = "{plugin: storage-uring, options: {simulate_bandwidth: 7GB, simulate_latency_us: 80}}"
    tiers = ["--set", f"tiers.storage={drive}", "--set", "tiers.host.weights=12GiB"]
    for strategy in ("deadline", "double-buffer", "none"):
        flags = ["--set", f"policies.prefetch.options.strategy={strategy}", "-n", 6, "--prompts", 0]
        harness.bench(strategy, harness.model(LARGE), *tiers, *flags, vram=CARD)


if __name__ == "__main__":
    one_sequence = [spilled, repacked, start, link_alone, unused_context, long_context, vram]
    sys.exit(main(__doc__, [*one_sequence, resident, cpu, trees, batch, skipping, prefetch]))
