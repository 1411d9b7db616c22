"""Measures the storage tier against its limits. Flags after `--` go to `spillway bench`."""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
ALL_FROM_THE_DRIVE = ["--set", "tiers.device.weights=0", "--set", "tiers.host.weights=0"]


def inside(cgroup: Path | None, command: Sequence[object]) -> list[str]:
    enter = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', cgroup / "cgroup.procs"] if cgroup else []
    return [str(word) for word in (*enter, *command)]


def output_of(command: Sequence[object], cgroup: Path | None = None) -> Any:
    done = subprocess.run(inside(cgroup, command), stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def decode(options: argparse.Namespace, *flags: str, cgroup: Path | None = None) -> Any:
    """The report of `spillway bench`, merged with its one measurement."""
    work = ["-m", options.model, "-n", options.tokens, "--prompts", "0", "--json"]
    report = output_of([options.program, "bench", *work, *flags, *options.flags], cgroup)
    return report | report["measurements"][0]


def storage(plugin: str, **settings: object) -> list[str]:
    keys = {"plugin": plugin} | {f"options.{name}": value for name, value in settings.items()}
    return [
        word for key, value in keys.items() for word in ("--set", f"tiers.storage.{key}={value}")
    ]


def bytes_read_in_a_pass(result: Any) -> float:
    """Less than the storage tier, of whose embedding only a row is read."""
    return float(result["bytes_per_second"]["drive"] * result["seconds_per_pass"])


def evict(model: Path) -> None:
    with model.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def against_fio(options: argparse.Namespace) -> None:
    """A running model's reads beside the better of fio's before and after, on the same file."""
    # Huge pages for its buffers, as the ring has. In small ones a read is split, at half the rate.
    fio = shlex.split(
        "env GLIBC_TUNABLES=glibc.malloc.hugetlb=1 "
        "fio --name=model --readonly --rw=read --direct=1 --ioengine=io_uring --bs=1M "
        "--iodepth=64 --time_based --runtime=5 --output-format=json"
    )
    filename = "--filename=" + str(options.model).replace(":", r"\:")

    def fio_rate() -> float:
        return float(output_of([*fio, filename])["jobs"][0]["read"]["bw_bytes"])

    shares = []
    for _ in range(options.rounds):
        evict(options.model)
        limit = fio_rate()
        result = decode(options, *storage("storage-uring"), *ALL_FROM_THE_DRIVE)
        rate = result["bytes_per_second"]["drive"]
        limit = max(limit, fio_rate())
        shares.append(rate / limit)
        print(f"fio {limit / 1e9:.3f} GB/s, decoding {rate / 1e9:.3f} GB/s: {shares[-1]:.1%}")
    print(f"median: {statistics.median(shares):.1%} of fio")


def simulated(options: argparse.Namespace, bandwidth: float, *flags: str) -> None:
    drive = storage("storage-uring", simulate_bandwidth=int(bandwidth), simulate_latency_us=80)
    result = decode(options, *drive, *flags)
    tiers = ", ".join(f"{tier} {size / 1e9:.1f} GB" for tier, size in result["bytes"].items())
    if result["bytes_per_second"]["drive"] == 0:
        raise SystemExit(f"nothing is read from the drive, since the model fits: {tiers}")
    limit = bandwidth / bytes_read_in_a_pass(result)
    rate = result["bytes_per_second"]["drive"]
    print(f"{result['device']}: {tiers}")
    print(f"{result['tokens_per_second']:.3f} tok/s; the drive allows {limit:.3f}")
    print(f"{rate / 1e9:.2f} of {bandwidth / 1e9:.2f} GB/s: {rate / bandwidth:.1%}")


def fast_drive(options: argparse.Namespace) -> None:
    """Every weight from a simulated drive of 7 GB/s. Keep the model in /dev/shm."""
    simulated(options, 7e9, *ALL_FROM_THE_DRIVE)


def three_tiers(options: argparse.Namespace) -> None:
    """24 GiB of VRAM, 24 GiB of RAM and a simulated drive of 3.35 GB/s."""
    simulated(options, 3.35e9, "--vram", "24GiB", "--ram", "24GiB")


def under_a_limit(options: argparse.Namespace) -> None:
    """Decoding inside --cgroup, whose memory limit is below the model's size, from a cold cache."""
    for plugin in ("storage-uring", "storage-mmap"):
        evict(options.model)
        result = decode(options, *storage(plugin), cgroup=options.cgroup)
        streamed = bytes_read_in_a_pass(result) / 1e9
        print(f"{plugin}: {result['tokens_per_second']:.3f} tok/s, {streamed:.2f} GB a pass")
    if options.llama_completion:
        evict(options.model)
        # Repacking would copy the weights into memory that the cgroup does not have.
        work = ["-m", options.model, "--no-repack", "--no-warmup", "-no-cnv", "-c", 512, "-p", "A"]
        work += ["--ignore-eos", "-n", options.tokens + 1]
        words = inside(options.cgroup, [*shlex.split(options.llama_completion), *work])
        log = subprocess.run(words, capture_output=True, check=True).stderr.decode(errors="replace")
        milliseconds = re.findall(r"runs +\( *([\d.]+) ms per token", log)[-1]
        print(f"llama.cpp: {1000 / float(milliseconds):.3f} tok/s")


def experts_under_a_limit(options: argparse.Namespace) -> None:
    """A mixture of experts inside --cgroup, with default settings and random tokens, by turns."""
    for _ in range(options.rounds):
        evict(options.model)
        result = decode(options, cgroup=options.cgroup)
        read = bytes_read_in_a_pass(result) / 1e9
        print(f"spillway: {result['tokens_per_second']:.3f} tok/s, {read:.2f} GB a pass")
        evict(options.model)
        # Its first repetition fills the page cache, as loading fills our caches.
        work = ["-m", options.model, "-p", 0, "-n", options.tokens, "-r", 2, "-o", "json"]
        peer = output_of([*shlex.split(options.llama_bench), *work], options.cgroup)[0]
        print(f"llama.cpp: {max(peer['samples_ts']):.3f} tok/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(required=True)
    for measure in (against_fio, fast_drive, three_tiers, under_a_limit, experts_under_a_limit):
        action = actions.add_parser(measure.__name__.replace("_", "-"), help=measure.__doc__)
        action.set_defaults(measure=measure)
        action.add_argument("model", type=Path)
        action.add_argument("--tokens", type=int, default=8)
        action.add_argument("--program", type=Path, default=ROOT / "build/bin/spillway")
        if measure in (against_fio, experts_under_a_limit):
            action.add_argument("--rounds", type=int, default=3)
        if measure in (under_a_limit, experts_under_a_limit):
            action.add_argument("--cgroup", type=Path, required=True, help="its folder")
        if measure is experts_under_a_limit:
            action.add_argument("--llama-bench", required=True, help="the command, with any flags")
        if measure is under_a_limit:
            action.add_argument("--llama-completion", help="the command, with any flags of its own")
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:end], argparse.Namespace(flags=words[end + 1 :]))
    options.measure(options)


if __name__ == "__main__":
    main()
