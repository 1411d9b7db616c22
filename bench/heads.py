"""What a model's own draft head gains or costs, by where the experts are.

The model is 24 layers of GLM-5.3-Flash with random weights, whose head is never right. Heads that
are right are SCRIPTED: a draft policy guesses an earlier run's tokens at a given rate, while the
real head runs beside it and takes its time and its VRAM. Where drafting loses time, the tuner
pauses the head but not the script, so the rows with one guess a pass, which it cannot pause, are
the safer figures.
"""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

from drive import DRIVE
from harness import RANDOM_SAMPLING, Harness, Words, main
from loopback_server import fetch, running_server

LAYERS = 24
PROMPT = "Hello"
RATES = (0.6, 0.85)
REPEATS = 2
# Where the drive only loads the model, its speed plays no part in the figures.
FAST_LOADING: Words = ["--set", "tiers.storage.options.simulate_bandwidth=50GB"]


class Decoding(NamedTuple):
    rates: list[float]  # in tokens per second, of each repeat
    drafted: float  # for each token generated
    accepted: float


def _counts(port: int) -> list[float]:
    time.sleep(0.1)  # the figures follow the answer
    values = dict(line.rsplit(" ", 1) for line in fetch(port, "/metrics").splitlines() if line)
    return [
        float(values[f"spillway_{kind}_tokens_total"])
        for kind in ("generated", "drafted", "accepted")
    ]


def _decode(harness: Harness, flags: Words, tokens: int, draft: dict[str, object]) -> Decoding:
    """After a first answer, in which the caches and the tuner settle."""
    words = [harness.program, "serve", *flags, "--set", f"policies.draft={json.dumps(draft)}"]
    body = {"prompt": PROMPT, "max_tokens": tokens}
    with running_server([str(word) for word in words]) as (_, port):
        fetch(port, "/v1/completions", body)
        before = _counts(port)
        answers = [json.loads(fetch(port, "/v1/completions", body)) for _ in range(REPEATS)]
        generated, drafted, accepted = (b - a for a, b in zip(before, _counts(port), strict=True))
    rates = [answer["timings"]["predicted_per_second"] for answer in answers]
    return Decoding(rates, drafted / generated, accepted / generated)


def _scripted(harness: Harness, flags: Words, tokens: int) -> dict[float, dict[str, object]]:
    words = [harness.program, "run", *flags, "--raw", "-p", PROMPT, "-n", tokens, "--json"]
    earlier = json.loads(harness.run([*words, "--set", "policies.draft.plugin=none"]))
    plugin = harness.plugin("draft-scripted")
    script = {
        "tokens": " ".join(map(str, earlier["tokens"])),
        "start": earlier["stats"]["prompt_tokens"],
    }
    return {
        rate: {"plugin": str(plugin), "options": {**script, "rate": rate}, "head": True}
        for rate in RATES
    }


def _model(harness: Harness) -> Path:
    layers = 0 if harness.rehearsal else LAYERS
    return harness.model("glm-5.3-flash", "UD-Q2_K_XL", folded=True, layers=layers)


def _compare(harness: Harness, machine: Words, small_machine: Words, tokens: int) -> None:
    if harness.rehearsal:
        machine = small_machine
    flags = ["-m", _model(harness), "-c", 4096, *DRIVE, *machine, *RANDOM_SAMPLING, "--seed", 1]
    flags += ["--set", "tiers.warm_start=false"]
    drafts: dict[str, dict[str, object]] = {
        "no drafts": {"plugin": "none"},
        "never right, by default (the target is -3% or better)": {"head": "auto"},
    }
    for rate, draft in _scripted(harness, flags, tokens).items():
        title = f"scripted to be right {rate:.0%} of the time"
        drafts[f"{title}, self-tuned"] = draft
        drafts[f"{title}, one guess a pass"] = {**draft, "nodes": 1, "depth": 1}
    plain = 0.0
    for title, draft in drafts.items():
        rates, drafted, accepted = _decode(harness, flags, tokens, draft)
        rate = statistics.median(rates)
        plain = plain or rate
        print(
            f"{title}: {rate / plain - 1:+.1%}, {rate:.1f} tok/s ({min(rates):.1f} to "
            f"{max(rates):.1f}); for each token {drafted:.2f} drafted, {accepted:.2f} accepted"
        )


def vram(harness: Harness) -> None:
    """All experts in VRAM, which takes a card of 64 GiB."""
    _compare(harness, FAST_LOADING, [], 256)


def ram(harness: Harness) -> None:
    """24 GiB of VRAM, and the other experts in RAM."""
    small = ["--set", "tiers.device.experts=2MB"]
    _compare(harness, [*FAST_LOADING, "--vram", "24GiB", "--ram", "56GiB"], small, 128)


def drive(harness: Harness) -> None:
    """24 GiB of VRAM, 16 of RAM, and the other experts on a simulated drive of 7 GB/s."""
    small = ["--set", "tiers.device.experts=2MB", "--set", "tiers.host.experts=2MB"]
    _compare(harness, ["--vram", "24GiB", "--ram", "16GiB"], small, 64)


if __name__ == "__main__":
    sys.exit(main(__doc__, [vram, ram, drive]))
