"""What the tests of skipping share. The story model has five layers."""

import json
import shutil
from pathlib import Path

import gguf
from programs import STORY_PROMPT, command, run, story_model

SAMPLE = Path(__file__).with_name("version1.json")
# Hidden size 64, four KV heads of 8, feed-forward 172, all F32.
BLOCK_BYTES = {"attention": (64 + 32 + 32 + 64) * 64 * 4, "feed_forward": 3 * 172 * 64 * 4}
POLICY = ["--set", "policies.skip.plugin=skip-policy"]
STREAMED = [
    *("--set", "tiers.tile=16KiB"),
    *("--set", "tiers.device.weights=200KiB"),
    *("--set", "tiers.host.weights=100KiB"),
]


def option(name, value):
    return [*POLICY, "--set", f"policies.skip.options.{name}={value}"]


def json_of(name, *flags, model=None):
    """A command's result, and its standard error."""
    done = run(command(name, model or story_model(), "--json", *flags))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def story(*flags, model=None):
    """Long enough to fill several pages of the KV cache."""
    greedy = ["-p", STORY_PROMPT, "-n", 150, "-c", 256, "-t", 0, "--ignore-eos"]
    return json_of("run", *greedy, *flags, model=model)


def refusal(name, *flags, model=None):
    done = run(command(name, model or story_model(), *flags))
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    return done.stderr


def silenced_model(folder, blocks):
    """A model in which these (layer, kind) run and add zero: what skipping them must equal."""
    path = shutil.copyfile(story_model(), folder / "silenced.gguf")
    last = {"attention": "attn_output", "feed_forward": "ffn_down"}
    names = {f"blk.{layer}.{last[kind]}.weight" for layer, kind in blocks}
    tensors = [tensor for tensor in gguf.GGUFReader(path, "r+").tensors if tensor.name in names]
    assert len(tensors) == len(blocks)
    for tensor in tensors:
        tensor.data[...] = 0
    return path


def profile_of(folder, blocks):
    """Flags that skip exactly these (layer, kind)."""
    profile = json.loads(SAMPLE.read_text())
    profile["ranking"] = [{"layer": layer, "kind": kind} for layer, kind in blocks]
    profile["points"] = [profile["points"][0] | {"blocks": len(blocks)}]
    (folder / "chosen.json").write_text(json.dumps(profile))
    return ["--skip-profile", folder / "chosen.json", *option("point", 1)]


def whole_layers(*layers):
    return [(layer, kind) for layer in layers for kind in BLOCK_BYTES]
