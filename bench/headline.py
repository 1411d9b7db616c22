"""The figures of the README. Weights and tokens are random, and drafts are off."""

import json
import sys
import time

import drive
import experts
import speed
from harness import Harness, main


def readme(harness: Harness) -> None:
    """Writes headline.json, again after each benchmark."""
    start = time.monotonic()
    failed = []
    for benchmark in (speed.spilled, speed.start, experts.gpt_oss, drive.gpt_oss, experts.qwen3):
        harness.failed = False
        with harness.attempt():
            benchmark(harness)
        failed += [f"{benchmark.__module__}.{benchmark.__name__}"] * harness.failed
        result = {
            "rehearsal": harness.rehearsal,
            "seconds": time.monotonic() - start,
            "failed": failed,
            "figures": harness.figures,
        }
        (harness.output / "headline.json").write_text(json.dumps(result, indent=1))
    harness.failed = bool(failed)


if __name__ == "__main__":
    sys.exit(main(__doc__, [readme]))
