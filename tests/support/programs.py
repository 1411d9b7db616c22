"""The program under test and its data, for the tests that are written in Python."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SPILLWAY = os.environ.get("SPILLWAY_PROGRAM", str(ROOT / "build/bin/spillway"))
BUILD = Path(SPILLWAY).resolve().parents[1]
TEST_PLUGINS = BUILD / "lib/test-plugins"
# A sanitizer takes memory of its own, and keeps what has been freed.
SANITIZED = bool(os.environ.get("SPILLWAY_SANITIZE"))
DATA = Path(os.environ.get("SPILLWAY_TEST_DATA", ROOT.parent / "shared/data"))

# They alone give a token the same logits whatever shares its pass.
CPU_KERNELS = [
    *("--set", "kernels.device.plugin=kernels-cpu"),
    *("--set", "kernels.device.options.threads=1"),
]
# Lets the story models, which have no template, hold a conversation.
STORY_TEMPLATE = ["--chat-template", str(Path(__file__).with_name("story_template.jinja"))]
STORY_PROMPT = "Once upon a time"


def require(present, what):
    """Skips visibly when something that CI always has is missing. In CI it fails instead."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def data_file(relative):
    require(DATA.exists(), "the test data")
    return DATA / relative


def story_model(name="stories260K"):
    return data_file(f"stories260K/{name}.gguf")


def greedy_story():
    """What llama.cpp writes after STORY_PROMPT."""
    return data_file("stories260K/expected_greedy.txt").read_text().removeprefix(STORY_PROMPT)


def command(name, model, *flags, kernels=CPU_KERNELS):
    return [SPILLWAY, name, "-m", str(model), *kernels, *map(str, flags)]


def run(words, timeout=120, **options):
    return subprocess.run(
        words, capture_output=True, text=True, timeout=timeout, check=False, **options
    )
