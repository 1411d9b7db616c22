"""Runs programs as someone does who has no checkout."""

import os
import subprocess
from pathlib import Path

from programs import CPU_KERNELS, SPILLWAY, STORY_PROMPT, greedy_story, story_model

BUILD = Path(SPILLWAY).resolve().parents[1]


def output_of(*words, variables=None, **options):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("SPILLWAY")}
    done = subprocess.run(
        [*map(str, words)],
        env=inherited | (variables or {}),
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_is_the_story(text):
    shared = min(len(text.rstrip()), len(greedy_story().rstrip()))
    assert shared > 150 and text[:shared] == greedy_story()[:shared]


def assert_tells_the_story(program, *flags, **options):
    story = ["-m", story_model(), "-p", STORY_PROMPT, "-n", 80, "-t", 0]
    assert_is_the_story(output_of(program, "run", *story, *CPU_KERNELS, *flags, **options))
