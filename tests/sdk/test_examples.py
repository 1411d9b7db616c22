"""The installed SDK builds each example outside the tree, and YAML alone selects it."""

import json
import re
import shutil

import pytest
from plugin_helpers import (
    EXPERTS_ON_THE_DRIVE,
    STORY_FLAGS,
    THREE_TIERS,
    check_plugin,
    deep_mixture,
    exported_symbols,
    succeeded,
    tell_story,
)
from programs import BUILD, ROOT, SPILLWAY, command, run, story_model

EXAMPLES = sorted(path.name for path in (ROOT / "sdk/examples").iterdir())


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with a copy of each example, built as docs/plugins.md says."""
    folder = tmp_path_factory.mktemp("a researcher's folder")
    succeeded(
        run(["cmake", "--install", BUILD, "--component", "sdk", "--prefix", folder / "first"])
    )
    # The package must not remember where it was installed.
    prefix = (folder / "first").rename(folder / "sdk")
    for name in EXAMPLES:
        source = shutil.copytree(prefix / "share/spillway/examples" / name, folder / name)
        flags = ["-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}"]
        succeeded(run(["cmake", "-S", source, "-B", source / "build", *flags]))
        succeeded(run(["cmake", "--build", source / "build"]))
        assert str(ROOT / "sdk") not in (source / "build/build.ninja").read_text()
    return folder


def pipeline(built, name):
    return ["--config", str(built / name / "pipeline.yaml")]


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_exports_one_symbol_and_passes_its_suite(built, name):
    library = built / name / "build" / f"{name}.so"
    assert exported_symbols(library) == ["spw_plugin_entry"]
    # By its bare name, as one would in the build folder.
    # The kernels' suite takes minutes under ThreadSanitizer.
    report = succeeded(check_plugin(library.name, cwd=library.parent, timeout=500)).stdout
    assert re.search(rf"^spw\.{name.split('-')[0]}/1 .* ok$", report, re.MULTILINE)


def test_the_storage_example_delivers_every_weight(built):
    plain, _ = tell_story()
    result, log = tell_story(*pipeline(built, "storage-pread"))
    assert result["logits_hash"] == plain["logits_hash"]
    read = int(re.search(r"storage-pread read (\d+) bytes", log)[1])
    assert read >= plain["stats"]["bytes"]["device"] // plain["stats"]["passes"]


def test_the_prefetch_example_sizes_the_rings_and_keeps_the_answer(built):
    flags = [*pipeline(built, "prefetch-window"), *THREE_TIERS]
    assert tell_story(*flags)[0]["logits_hash"] == tell_story()[0]["logits_hash"]

    def ring_kib(*more):
        plan = succeeded(run(command("plan", story_model(), *flags, *more))).stdout
        return float(re.search(r"device .* weights, ([\d.]+) KiB of ring", plan)[1])

    # A tile of 16 KiB, with a page at each end.
    assert ring_kib() == 4 * 24
    assert ring_kib("--set", "policies.prefetch.options.tiles=6") == 6 * 24


def test_the_experts_example_needs_no_other_interface_and_keeps_the_answer(built, tmp_path):
    model = deep_mixture(tmp_path)
    plain = tell_story(model=model)[0]

    def guesses_used(*more):
        flags = [*pipeline(built, "experts-lru2"), *EXPERTS_ON_THE_DRIVE, *more]
        result = tell_story(*flags, model=model)[0]
        assert result["logits_hash"] == plain["logits_hash"]
        return result["stats"]["experts"]["guesses_used"]

    assert guesses_used() > 0
    assert guesses_used("--set", "policies.prefetch.options.confidence=2") == 0


def test_the_experts_example_is_replayed(built):
    # Expert 0 comes back after every two others, which come once: LRU-2 keeps it, and LRU cannot.
    experts = [0, 0, *(e for once in range(1, 20, 2) for e in (once, once + 1, 0)), 21]
    trace = "".join(json.dumps({"layers": [[expert]]}) + "\n" for expert in experts)
    flags = ["--cached", "9%", "--json", *pipeline(built, "experts-lru2")]
    result = json.loads(succeeded(run([SPILLWAY, "replay", "-", *flags], input=trace)).stdout)
    assert (result["cached"], result["lru"]) == (2, 0)
    assert result["hit_rate"] == result["best"] == experts[11:].count(0) / 22


def test_the_skip_example_saves_two_attention_blocks(built):
    def bytes_per_pass(result):
        return result["stats"]["bytes"]["device"] / result["stats"]["passes"]

    result, log = tell_story(*pipeline(built, "skip-late-attention"))
    # Query and output are 64 by 64 floats, key and value 32 by 64.
    assert bytes_per_pass(tell_story()[0]) - bytes_per_pass(result) == 2 * 192 * 64 * 4
    assert "skipping 2 of 10 blocks" in log
    assert "not measured" in log


def test_the_kernel_example_sees_every_operation(built):
    flags = [*STORY_FLAGS, *pipeline(built, "kernels-census")]
    done = succeeded(run([SPILLWAY, "run", "-m", story_model(), *flags]))
    result = json.loads(done.stdout)
    assert result["logits_hash"] == tell_story()[0]["logits_hash"]
    assert f"attention ran {5 * result['stats']['passes']} times" in done.stderr


def test_bench_puts_an_example_beside_the_default(built):
    default = built / "default.yaml"
    default.write_text("policies: {prefetch: {plugin: prefetch-policy}}\n")
    files = [default, built / "prefetch-window/pipeline.yaml"]
    flags = ["--compare", *files, *THREE_TIERS, "--prompts", "0", "-n", "4"]
    report = succeeded(run(command("bench", story_model(), *flags))).stdout
    assert all(file.name in report for file in files)
