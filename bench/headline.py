"""The figures of the README. Weights and tokens are random, and drafts are off."""

import json
import sys
import time

import drive
import experts
import speed
from harness import Harness, main


def _gpt_oss_from_the_drive(harness: Harness) -> None:
    drive.measure(harness, harness.only_model("gpt-oss-120b", "MXFP4"), 8, 16, "0")


def readme(harness: Harness) -> None:
    """Writes headline.json, again after each benchmark."""
    start = time.monotonic()
    failed = []
    for benchmark in (
        speed.spilled,
        speed.start,
        experts.gpt_oss,
        _gpt_oss_from_the_drive,
        experts.qwen3_decode,
    ):
        harness.failed = False
        with harness.attempt():
            benchmark(harness)
        failed += [benchmark.__name__] * harness.failed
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
