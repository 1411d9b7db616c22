"""What the tests of the SDK share."""

import json
import subprocess

from programs import SPILLWAY, STORY_PROMPT, command, run, story_model

# Small tiles, with some of the story model in each of the three tiers.
THREE_TIERS = [
    *("--set", "tiers.tile=16KiB"),
    *("--set", "tiers.device.weights=300KiB"),
    *("--set", "tiers.host.weights=300KiB"),
]
# For deep_mixture.
EXPERTS_ON_THE_DRIVE = ["--set", "tiers.device.experts=2MiB", "--set", "tiers.host.experts=4MiB"]
STORY_FLAGS = ["-p", STORY_PROMPT, "-n", "80", "-t", "0", "--json"]


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def tell_story(*flags, model=None):
    """The JSON of a greedy run, and its standard error."""
    done = succeeded(run(command("run", model or story_model(), *STORY_FLAGS, *flags)))
    return json.loads(done.stdout), done.stderr


def deep_mixture(folder):
    """Enough layers of experts to guess several ahead."""
    model = folder / "mixture.gguf"
    succeeded(run([SPILLWAY, "synth", "--shape", "tiny-qwen3moe", "--layers", "6", "-o", model]))
    return model


def check_plugin(*words, **options):
    device = ["--set", "kernels.device.plugin=kernels-cpu"]
    return run([SPILLWAY, "plugins", "check", *map(str, words), *device], **options)


def exported_symbols(library):
    words = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", library]
    return subprocess.check_output(words, text=True).split()
