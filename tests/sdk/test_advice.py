"""Bad advice never changes an answer, and `plugins check` tells its author."""

import re
from pathlib import Path

import pytest
from plugin_helpers import (
    EXPERTS_ON_THE_DRIVE,
    THREE_TIERS,
    check_plugin,
    deep_mixture,
    succeeded,
    tell_story,
)
from programs import TEST_PLUGINS

UNRULY = TEST_PLUGINS / "unruly.so"


@pytest.fixture(scope="module")
def true_hash():
    return tell_story()[0]["logits_hash"]


@pytest.mark.parametrize("slot", ["prefetch", "draft"])
@pytest.mark.parametrize(
    ("mode", "seed"),
    [*(("random", seed) for seed in range(4)), ("extreme", 0), ("invalid", 0), ("failing", 0)],
)
def test_bad_advice_leaves_the_logits_alone(true_hash, slot, mode, seed):
    choice = f"policies.{slot}={{plugin: '{UNRULY}', options: {{mode: {mode}, seed: {seed}}}}}"
    result, log = tell_story(*THREE_TIERS, "--set", choice, "--set", "policies.draft.nodes=12")
    assert result["logits_hash"] == true_hash
    assert all(result["stats"]["bytes"].values())
    assert sum(map(int, re.findall(r"unruly advised (\d+) times", log))) > 0
    ignored = mode == "failing" or (slot, mode) == ("prefetch", "invalid")
    assert len(re.findall(r"warning: .*unruly", log)) == ignored


@pytest.mark.parametrize("mode", ["random", "invalid"])
@pytest.mark.parametrize("ram", ["auto", "100KiB"])
def test_bad_advice_on_experts_leaves_the_logits_alone(mode, ram):
    model = Path(__file__).resolve().parents[1] / "oracle/converted/qwen3moe.gguf"
    flags = ["--set", "tiers.device.experts=20KiB", "--set", f"tiers.host.experts={ram}"]
    flags += ["--set", f"policies.prefetch={{plugin: '{UNRULY}', options: {{mode: {mode}}}}}"]
    result, log = tell_story(*flags, model=model)
    assert result["logits_hash"] == tell_story(model=model)[0]["logits_hash"]
    assert sum(map(int, re.findall(r"unruly advised (\d+) times", log))) > 0
    # What is fetched ahead is a matter of timing, unless all of it is certain and in RAM.
    experts = result["stats"]["experts"]
    assert experts["bytes_read"] > 0 or ram == "auto"
    assert experts["fetched_ahead"] > 0 or (mode, ram) != ("invalid", "auto")


@pytest.mark.parametrize(
    ("plugin", "mode"),
    [(UNRULY, "random"), (UNRULY, "invalid"), (TEST_PLUGINS / "revision1/unruly.so", "random")],
    ids=["random", "invalid", "revision1"],
)
def test_bad_advice_on_reading_experts_leaves_the_logits_alone(plugin, mode, tmp_path):
    model = deep_mixture(tmp_path)
    choice = f"policies.prefetch={{plugin: '{plugin}', options: {{mode: {mode}}}}}"
    result = tell_story(*EXPERTS_ON_THE_DRIVE, "--set", choice, model=model)[0]
    assert result["logits_hash"] == tell_story(model=model)[0]["logits_hash"]
    assert result["stats"]["bytes"]["storage"] > 0


@pytest.mark.parametrize(
    ("name", "interface", "options"),
    [
        ("storage-pinned", "memory", []),
        ("storage-mmap", "storage", []),
        ("draft-lookup", "draft", []),
        ("prefetch-policy", "prefetch", []),
        ("prefetch-policy", "experts", []),
        ("prefetch-policy", "prefetch", ["--option", "strategy=double-buffer"]),
        ("prefetch-policy", "prefetch", ["--option", "strategy=none"]),
        ("skip-policy", "skip", ["--option", "threshold=0.98"]),
        ("skip-policy", "skip", ["--option", "layers=20"]),
    ],
)
def test_our_own_plugins_pass(name, interface, options):
    report = succeeded(check_plugin(name, *options)).stdout
    assert len(re.findall(rf"^spw\.{interface}/1 .* ok$", report, re.MULTILINE)) >= 3


def test_random_advice_within_the_rules_passes_every_suite():
    report = succeeded(check_plugin(UNRULY)).stdout
    assert report.endswith("23 passed, 0 failed, 0 declined\n")


def test_each_suite_catches_invalid_advice():
    done = check_plugin(UNRULY, "--option", "mode=invalid")
    assert done.returncode == 1
    for interface, cause in {
        "memory": "not enough whole pages",
        "prefetch": "does not name each",
        "experts": "with room for",
        "skip": "a cost that no measurement gives",
        "draft": "more guesses than",
    }.items():
        assert re.search(rf"spw\.{interface}/1 .* FAILED: .*{cause}", done.stdout)
    assert re.search(r"AdvisesReadsOfLaterLayers .*FAILED: it advises to read", done.stdout)
    extreme = check_plugin(UNRULY, "--option", "mode=extreme").stdout
    assert re.search(r"spw\.prefetch/1 .* FAILED: .*coming tiles", extreme)


def test_the_suites_catch_advice_whose_size_is_overwritten():
    report = check_plugin(UNRULY, "--option", "mode=resizing").stdout
    for struct in ("spw_layout_advice", "spw_skip_advice", "spw_expert_advice"):
        assert f"FAILED: the size of an {struct} was changed" in report


def test_a_table_with_a_gap_fails_before_it_is_called():
    done = check_plugin(TEST_PLUGINS / "hollow.so")
    assert done.returncode == 1
    assert "function 3 of the table of spw.memory/1 is NULL" in done.stdout
