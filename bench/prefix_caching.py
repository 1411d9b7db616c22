"""Conversations that leave VRAM, or never fitted in it. Weights and tokens are random."""

import contextlib
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Harness, Words, main
from loopback_server import fetch, running_server

DRIVE_BYTES_PER_SECOND = 7e9
NEW_TOKENS = 50


@contextlib.contextmanager
def _serving(harness: Harness, model: Path, *flags: object) -> Iterator[int]:
    cap: Words = ["--set", "tiers.device.state=0"] if harness.rehearsal else ["--vram", "24GiB"]
    words = [harness.program, "serve", "-m", model, "-c", 32768, *cap, *flags]
    with running_server([str(word) for word in words]) as (_, port):
        yield port


def _tokens(count: int, seed: int) -> list[int]:
    return random.Random(seed).choices(range(3, 256), k=count)


def _seconds(port: int, prompt: list[int], most_tokens: int = 1) -> float:
    body = {"prompt": prompt, "max_tokens": most_tokens, "temperature": 0, "ignore_eos": True}
    start = time.monotonic()
    fetch(port, "/v1/completions", body)
    return time.monotonic() - start


def _reused(port: int) -> str:
    time.sleep(0.1)  # the figures follow the answer
    lines = fetch(port, "/metrics").splitlines()
    counts = [line.split()[1] for line in lines if line.startswith("spillway_cached_tokens_by")]
    return "{} tokens from VRAM, {} from RAM, {} from the drive".format(*counts)


def resume(harness: Harness) -> None:
    """The 70B with 24 GiB, and a conversation of 20,000 tokens: from RAM, and after a restart."""
    model = harness.only_model("llama-3.1-70b", "Q4_K_M")
    conversation = _tokens(1000 if harness.rehearsal else 20_000, 0)
    with _serving(harness, model) as port:
        _seconds(port, _tokens(20, 1), 8)
        computed = _seconds(port, conversation)
        print(f"computed: {computed:.3f} s")
        _seconds(port, _tokens(20, 2), 16)
        seconds = _seconds(port, conversation + _tokens(NEW_TOKENS, 3))
        print(f"after another request: {seconds:.3f} s, {seconds / computed:.0%}; {_reused(port)}")

    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        with _serving(harness, model, "--cache-dir", folder) as port:
            _seconds(port, conversation)
        stored = sum(path.stat().st_size for path in Path(folder).rglob("*.page"))
        with _serving(harness, model, "--cache-dir", folder) as port:
            seconds = _seconds(port, conversation + _tokens(NEW_TOKENS, 3))
            print(f"after a restart: {seconds:.3f} s, {seconds / computed:.0%}; {_reused(port)}")
    # Pages do not come through the storage plugin, so its simulated drive does not slow them.
    bound = seconds + stored / DRIVE_BYTES_PER_SECOND
    print(f"  projected, with {stored / 1e9:.2f} GB at 7 GB/s on top: {bound / computed:.0%}")


def overflow(harness: Harness) -> None:
    """The 70B with 24 GiB decodes after 100,000 tokens, of which a third lie in RAM."""
    model = harness.only_model("llama-3.1-70b", "Q4_K_M")
    filled = 3600 if harness.rehearsal else 100_000
    flags: Words = ["-c", filled + 400, "--filled", filled]
    flags = [*flags, "--vram", "7MiB" if harness.rehearsal else "24GiB"]
    plan = json.loads(harness.run([harness.program, "plan", "-m", model, "--json", *flags]))
    if plan["overflow_bytes"] == 0:
        sys.exit("the whole context fits on the device")
    report = harness.bench("overflow", model, *flags, "--prompts", 0, "-n", 16)
    seconds = report["measurements"][0]["seconds_per_pass"]

    # The weights in RAM may take either road, and the cache only the link. While both roads work
    # they share the RAM's bandwidth, and the faster of the two ways counts.
    roads, cache = report["roads"], plan["overflow_bytes"]
    weights = plan["bytes"]  # the report has them as they lay before the context was filled
    spilled = weights["host"] + weights["storage"]
    both = max(roads["link"], roads["link_shared"] + roads["host_shared"])
    least = max((spilled + cache) / both, cache / roads["link"])
    if roads["drive"]:
        least = max(least, weights["storage"] / roads["drive"])
    print(
        f"  {spilled / 1e9:.3f} GB of weights spill, beside {cache / 1e9:.3f} GB of cache in RAM: "
        f"{least / seconds:.0%} of what the roads allow"
    )


def short_chat(harness: Harness) -> None:
    """The 8B: chats of four short turns. To compare two builds, run it with each as --program."""
    with _serving(harness, harness.only_model("llama-3.1-8b", "Q4_K_M")) as port:
        times = [
            sum(_seconds(port, _tokens(NEW_TOKENS * turn, chat), 64) for turn in range(1, 5))
            for chat in range(21)
        ][1:]
    print(f"a chat: {statistics.median(times):.4f} s, from {min(times):.4f} to {max(times):.4f}")


if __name__ == "__main__":
    sys.exit(main(__doc__, [resume, overflow, short_chat]))
