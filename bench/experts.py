"""Routed experts and IQ weights. Weights and tokens are random, routing is even, drafts are off."""

import sys
from collections.abc import Sequence
from pathlib import Path

from harness import LOADINGS, CommandError, Harness, Rates, Words, main
from placement import layers_in_ram, read_header
from speed import LLAMA_FITTED

PROMPT = 4096
TIMED_OUT = 124


def _ours(
    harness: Harness, model: Path, card_gib: int, tokens: int, prompt: int = 0, flags: Words = ()
) -> Rates:
    if harness.peer_only:
        return {}
    with harness.attempt():
        work = ["-n", tokens, "--prompts", prompt, "--repeats", 2]
        title = " ".join(map(str, flags)) or "defaults"
        report = harness.bench(title, model, *work, *flags, vram=f"{card_gib}GiB")
        rates = {row["work"].split()[0]: row["tokens_per_second"] for row in report["measurements"]}
        spilled = model.stat().st_size - card_gib * 2**30
        if prompt and spilled > 0:
            limit = prompt * report["roads"]["link"] / spilled
            print(f"  {rates['prompt'] / limit:.0%} of the link's limit, {limit:.0f} tok/s")
        return rates
    return {}


def _peer(
    harness: Harness, model: Path, card_gib: int, loading: str, tokens: int, prompt: int = 0
) -> Rates:
    """With the experts of as many layers in VRAM as should fit, or else of one fewer."""
    if harness.llama is None:
        return {}
    layers = layers_in_ram(read_header(model), card_gib * 2**30, prompt)
    batch = prompt or 16  # from 32 up, llama.cpp sets VRAM aside for copies of the experts
    work = [*LOADINGS[loading], "-b", batch, "-ub", batch, "-p", prompt, "-n", tokens, "-r", 2]
    card = f"{card_gib}GiB"
    with harness.attempt():
        try:
            return harness.llama_bench(model, "--n-cpu-moe", layers, *work, vram=card)
        except CommandError as error:
            if error.status == TIMED_OUT:
                raise
            print(error)
            return harness.llama_bench(model, "--n-cpu-moe", layers + 1, *work, vram=card)
    return {}


def _compare(ours: Rates, peers: Sequence[Rates]) -> None:
    for work, rate in ours.items():
        if best := max((peer.get(work, 0) for peer in peers), default=0):
            print(f"{work}: {rate:.2f} tok/s, {rate / best:.2f} times llama.cpp's best, {best:.2f}")


def compare_qwen3(harness: Harness, tokens: int, prompt: int, *flags: object) -> None:
    model = harness.only_model("qwen3-30b-a3b", "Q8_0")
    ours = _ours(harness, model, 12, tokens, prompt, flags)
    peers = [_peer(harness, model, 12, "pinned", tokens // 4, prompt)] if prompt else []
    # Without a prompt's buffers, more of llama.cpp's experts fit. It has no repacked Q8_0 experts.
    if tokens:
        peers += [_peer(harness, model, 12, way, 32) for way in harness.loadings or ["mapped"]]
    _compare(ours, peers)


def qwen3(harness: Harness) -> None:
    """Qwen3 30B-A3B Q8_0 on 12 GiB: decoding and a prompt of 4,096 tokens."""
    compare_qwen3(harness, 128, PROMPT)


def qwen3_decode(harness: Harness) -> None:
    """Its decoding alone."""
    compare_qwen3(harness, 128, 0)


def qwen3_prompt(harness: Harness) -> None:
    """Its prompt alone."""
    compare_qwen3(harness, 0, PROMPT)


def gpt_oss(harness: Harness) -> None:
    """gpt-oss-120b MXFP4 on 24 GiB: decoding."""
    model = harness.only_model("gpt-oss-120b", "MXFP4")
    ours = _ours(harness, model, 24, 128)
    ways = harness.loadings or ["mapped", "repacked"]
    _compare(ours, [_peer(harness, model, 24, way, 32) for way in ways])


def iq4(harness: Harness) -> None:
    """Llama 3.1 70B IQ4_XS on 24 GiB: decoding."""
    model = harness.only_model("llama-3.1-70b", "IQ4_XS")
    ours = _ours(harness, model, 24, 16)
    peers = []
    for way in harness.loadings or ["mapped", "repacked"]:
        with harness.attempt():
            flags = [*LLAMA_FITTED, *LOADINGS[way], "-p", 0, "-n", 6, "-r", 2]
            peers.append(harness.llama_bench(model, *flags, vram="24GiB"))
    _compare(ours, peers)


if __name__ == "__main__":
    sys.exit(main(__doc__, [qwen3, qwen3_decode, qwen3_prompt, gpt_oss, iq4]))
